"""One NodePrep with every kind of step, for a container, and how to make each step drift.

    node = boot("final", prepare=full_configuration.PREPARE)
    node.write("/etc/node.yaml", full_configuration.document())
    node.run("nodeprep apply -c /etc/node.yaml")

Add a cluster (`rigs.container.node_config()`) for the hand-off, the labels and `afterJoin`.
"""

import yaml

from rigs import authority

PASSWORD = "p%ss@w$rd"
LABELS = {"team": "payments", "example.com/life-cycle": "on-demand"}

# What the image must hold: a repository with two packages, and a file to move. A container can't
# load a module, so the kernel is said to have one built in.
PREPARE = r"""
set -e
mkdir -p /srv/repository /opt/example "/lib/modules/$(uname -r)"
cd /srv/repository
for name in example-tool example-extra; do
  mkdir -p /tmp/$name/DEBIAN /tmp/$name/usr/share/$name
  echo $name >/tmp/$name/usr/share/$name/name
  printf '%s\n' "Package: $name" 'Version: 1.0' 'Architecture: all' 'Maintainer: none' \
    'Description: for tests' >/tmp/$name/DEBIAN/control
  SOURCE_DATE_EPOCH=1 dpkg-deb -Znone --build /tmp/$name . >/dev/null
done
apt-ftparchive packages . >Packages
echo 'deb [trusted=yes] file:/srv/repository ./' >/etc/apt/sources.list
echo staged >/opt/example/staged.conf
echo kernel/net/example-built-in.ko >"/lib/modules/$(uname -r)/modules.builtin"
"""
# apt's lists and dpkg's backups follow how often the tools ran, not the node's state.
IGNORED = ["/var/lib/apt/*", "/var/lib/dpkg/*-old", "/var/lib/dpkg/lock*", "*/dpkg/triggers/Lock"]

UNIT = "[Service]\nExecStart=/bin/sleep infinity\n[Install]\nWantedBy=multi-user.target\n"


def spec():
    return {
        "lockFiles": ["/run/xtables.lock"],
        "directories": [{"path": "/srv/example", "mode": "0750"}],
        "moves": [{"from": "/opt/example/staged.conf", "to": "/etc/example-moved.conf"}],
        "files": [
            {"path": "/etc/example.conf", "content": "key=value\n", "restart": ["example.service"]}
        ],
        "lines": [{"path": "/etc/hosts", "name": "example", "block": "10.0.0.5 example.test\n"}],
        "symlinks": [{"path": "/usr/local/bin/example", "target": "/bin/true"}],
        "units": [
            {"name": "example.service", "content": UNIT, "enabled": True, "state": "started"}
        ],
        # Only net.* belongs to a container.
        "sysctl": {"net.core.somaxconn": 4321, "net.ipv4.ip_local_port_range": "2048 64000"},
        "kernelModules": ["example_built_in"],
        "packages": ["example-tool", "example-extra"],
        "proxy": {
            "http": "http://127.0.0.1:3128",
            "username": "node",
            "password": PASSWORD,
            "noProxy": [".corp.example.com"],
        },
        "certificates": [{"name": "corp-root", "pem": authority.pem()}],
        "registries": [{"host": "docker.io", "mirrors": ["https://mirror.corp.test"]}],
        "labels": {
            "team": "payments",
            "example.com/life-cycle": {"metadata": "instance-life-cycle"},
        },
        # A container has no instance store, which is a success.
        "storage": {"instanceStore": {"layout": "raid0"}},
        "commands": [
            {
                "name": "first",
                "run": "echo first >/srv/first",
                "once": "instance",
                "phase": "beforeStorage",
            },
            {
                "name": "install",
                "run": "echo agent >/srv/example/agent",
                "creates": "/srv/example/agent",
            },
            {
                "name": "announce",
                "run": 'systemctl is-active kubelet >/srv/joined; echo "$no_proxy" >>/srv/joined',
                "creates": "/srv/joined",
                "phase": "afterJoin",
            },
        ],
    }


def document():
    head = {"apiVersion": "nodeprep/v1", "kind": "NodePrep"}
    return yaml.safe_dump({**head, "spec": spec()}, sort_keys=False)


# (the start of the id of the step that must notice, a command that makes it drift)
DRIFT = [
    ("lockFile:", "rm /run/xtables.lock"),
    ("directory:", "chmod 777 /srv/example"),
    ("move:", "mv /etc/example-moved.conf /opt/example/staged.conf"),
    ("file:", "echo other >/etc/example.conf"),
    ("block:", 'echo "$(sed s/10.0.0.5/10.0.0.6/ /etc/hosts)" >/etc/hosts'),
    ("symlink:", "ln -sfn /bin/false /usr/local/bin/example"),
    ("unit:", "systemctl stop example.service"),
    ("sysctl:net.core", "echo 100 >/proc/sys/net/core/somaxconn"),
    ("sysctl:net.ipv4", "rm /etc/sysctl.d/zz-nodeprep-net.ipv4.*"),
    ("kernelModule:", "rm /etc/modules-load.d/nodeprep-*"),
    ("package:example-extra", "dpkg --purge example-extra"),
    ("proxy:", "sed -i s/3128/8080/ /etc/nodeprep/proxy.env"),
    ("certificate:", "rm /usr/local/share/ca-certificates/nodeprep-*"),
    ("trust:", ": >/etc/ssl/certs/ca-certificates.crt"),
    ("registry:", "rm -r /etc/containerd/certs.d/docker.io"),
    ("command:install", "rm /srv/example/agent"),
    ("command:announce", "rm /srv/joined"),
]
