"""Real registries and a real proxy inside a container, and pulls as kubelet asks for them.

All are signed by `authority`'s corp, and serve the image app:1.

    registry.corp.test:5443   open to all
    mirror.corp.test:5444     wants USER and PASSWORD
    hidden.corp.test:5443     a name that only the proxy can resolve
    127.0.0.1:3128            squid, which wants USER and PASSWORD
"""

import hashlib
import io
import json
import shlex
import subprocess
import tarfile

from rigs import authority, cache
from rigs.container import wait_for

USER, PASSWORD = "node", "p%ss@w$rd"
OPEN, MIRROR, HIDDEN = "registry.corp.test:5443", "mirror.corp.test:5444", "hidden.corp.test:5443"
PROXY = "http://127.0.0.1:3128"

# overlayfs can't keep its layers on the container's own overlay.
FILES = {"/etc/fstab": "tmpfs /var/lib/containerd tmpfs defaults 0 0\n"}

_SQUID = """
http_port 127.0.0.1:3128
auth_param basic program /opt/squid/usr/lib/squid/basic_ncsa_auth /srv/rig/squid.passwords
acl known proxy_auth REQUIRED
http_access allow known
http_access deny all
hosts_file /srv/rig/squid.hosts
dns_nameservers 127.0.0.1
cache deny all
cache_mem 0
access_log stdio:/tmp/squid.access
cache_log /tmp/squid.log
pid_filename none
mime_table /dev/null
icon_directory /tmp
error_directory /opt/squid/usr/share/squid/errors/templates
err_page_stylesheet /dev/null
unlinkd_program /bin/true
logfile_daemon /bin/true
pinger_enable off
max_filedescriptors 1024
visible_hostname proxy
"""
_START = r"""
cd /srv/rig
echo 127.0.0.1 registry.corp.test mirror.corp.test >>/etc/hosts
echo 127.0.0.1 hidden.corp.test >squid.hosts
echo "$NAME:$(openssl passwd -apr1 "$PASSWORD")" >squid.passwords
python3 -W ignore -c 'import crypt, os
salt = crypt.mksalt(crypt.METHOD_BLOWFISH, rounds=16)
print(os.environ["NAME"] + ":" + crypt.crypt(os.environ["PASSWORD"], salt))' >registry.passwords
systemd-run -q -u rig-registry docker-registry serve /srv/rig/5443.yaml
systemd-run -q -u rig-mirror docker-registry serve /srv/rig/5444.yaml
libraries=/usr/lib/$(uname -m)-linux-gnu
systemd-run -q -u rig-squid -E LD_LIBRARY_PATH=$libraries:/opt/squid$libraries \
  -p KillSignal=SIGKILL /opt/squid/usr/sbin/squid -N -f /srv/rig/squid.conf
"""
_CURL = ["curl", "-fsS", "--cacert", "/srv/rig/corp.crt"]


def squid_bind():
    """For `binds_ro`. tinyproxy's configuration can't hold a password with punctuation."""

    def build(folder):
        command = ["mmdebstrap", "--variant=extract", "--include=squid", "bookworm"]
        cache.download([*command, str(folder / "root")], clean=folder / "root")

    return f"{cache.cached('squid', 'bookworm', build)}/root:/opt/squid"


def start(node):
    """The node must have been booted with `files=FILES, binds_ro=[squid_bind()]`."""
    node.write("/srv/rig/corp.crt", authority.pem())
    node.write("/srv/rig/server.pem", authority.pem("server") + authority.server_key())
    node.write("/srv/rig/squid.conf", _SQUID)
    tls = {"certificate": "/srv/rig/server.pem", "key": "/srv/rig/server.pem"}
    login = {"auth": {"htpasswd": {"realm": "rig", "path": "/srv/rig/registry.passwords"}}}
    for port, more in ((5443, {}), (5444, login)):
        storage = {"filesystem": {"rootdirectory": "/srv/rig/images"}}
        http = {"addr": f"127.0.0.1:{port}", "tls": tls}
        config = {"version": "0.1", "storage": storage, "http": http, **more}
        node.write(f"/srv/rig/{port}.yaml", json.dumps(config))
    node.run(["bash", "-ec", _START], env={"NAME": USER, "PASSWORD": PASSWORD})
    listening = "[ $(ss -Hltn '( sport 3128 or sport 5443 or sport 5444 )' | wc -l) = 3 ]"
    wait_for(lambda: node.run(listening, check=False).returncode == 0, "the servers to listen")
    _push(node)


def _push(node):
    layer = io.BytesIO()
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("app"))
    described = upload(node, layer.getvalue(), "layer.v1.tar")
    architecture = subprocess.check_output(["dpkg", "--print-architecture"], text=True).strip()
    root = {"type": "layers", "diff_ids": [described["digest"]]}
    config = {"architecture": architecture, "os": "linux", "config": {}, "rootfs": root}
    kind = "application/vnd.oci.image.manifest.v1+json"
    manifest = {
        "schemaVersion": 2,
        "mediaType": kind,
        "config": upload(node, json.dumps(config).encode(), "config.v1+json"),
        "layers": [described],
    }
    _put(node, f"https://{OPEN}/v2/app/manifests/1", json.dumps(manifest).encode(), kind)


def upload(node, content, kind):
    digest = "sha256:" + hashlib.sha256(content).hexdigest()
    begin = [
        *_CURL,
        "-X",
        "POST",
        "-w",
        "%header{location}",
        f"https://{OPEN}/v2/app/blobs/uploads/",
    ]
    _put(node, f"{node.out(begin)}&digest={digest}", content, "application/octet-stream")
    return {
        "mediaType": f"application/vnd.oci.image.{kind}",
        "digest": digest,
        "size": len(content),
    }


def _put(node, url, content, kind):
    options = ["-X", "PUT", "-H", f"Content-Type: {kind}", "--data-binary", "@-"]
    node.run([*_CURL, *options, url], input=content)


def pull(node, registry):
    """Pulls app:1 through containerd's CRI service, as kubelet does. Gives its error, or ""."""
    name = f"{registry}/app:1".encode()
    image = b"\x0a" + bytes([len(name)]) + name
    request = b"\x0a" + bytes([len(image)]) + image
    command = shlex.split(
        "curl -sS --http2-prior-knowledge --unix-socket /run/containerd/containerd.sock -D -"
        " -o /dev/null -H 'Content-Type: application/grpc' -H 'TE: trailers' --data-binary @-"
        " http://localhost/runtime.v1.ImageService/PullImage"
    )

    def answer():
        sent = b"\0" + len(request).to_bytes(4, "big") + request
        lines = node.run(command, input=sent).stdout.decode().splitlines()
        headers = dict(line.partition(": ")[::2] for line in lines)
        return "not initialized" not in headers.get("grpc-message", "") and headers

    headers = wait_for(answer, "containerd's CRI service")
    return "" if headers["grpc-status"] == "0" else headers["grpc-message"]
