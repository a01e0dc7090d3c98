"""Packages through the real apt and the real dnf, from repositories inside the container."""

import json
import subprocess

from rigs import cache, full_configuration
from rigs.container import wait_for
from rigs.tree import document

APPLY = "nodeprep apply --json -c - --name test"
SPEC = """\
Name: example-tool
Version: 1.0
Release: 1
Summary: For tests
License: MIT
BuildArch: noarch
Provides: example-capability
%description
%files
"""
AS_AMAZON_LINUX = r"""
mv /usr/bin/apt-get /usr/bin/apt-get.unused
mkdir -p /etc/yum.repos.d /srv/rpms
cp /opt/rpms/noarch/* /srv/rpms
createrepo_c --quiet --no-database /srv/rpms
printf '%s\n' [main] releasever=1 plugins=0 gpgcheck=0 >/etc/dnf/dnf.conf
echo 1 >/etc/dnf/vars/releasever
printf '%s\n' [example] baseurl=http://packages.corp.test/ gpgcheck=0 >/etc/yum.repos.d/example.repo
"""
# Serves a folder as if it were a proxy with a password, to a host that resolves nowhere.
PROXY = """\
import base64, http.server, os, sys
class Handler(http.server.SimpleHTTPRequestHandler):
    def do_GET(self):
        wanted = "Basic " + base64.b64encode(b"node:p%ss@w$rd").decode()
        if self.headers["Proxy-Authorization"] != wanted:
            self.send_response(407)
            self.send_header("Proxy-Authenticate", 'Basic realm="rig"')
            self.send_header("Content-Length", "0")
            return self.end_headers()
        self.path = self.path.replace("http://packages.corp.test", "")
        super().do_GET()
os.chdir(sys.argv[1])
http.server.ThreadingHTTPServer(("127.0.0.1", 3128), Handler).serve_forever()
"""


def apply(node, packages, status=0, **spec):
    done = node.run(APPLY, input=document({"packages": packages, **spec}), check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return json.loads(done.stdout)


def start_proxy(node, folder):
    node.write("/srv/proxy.py", PROXY)
    node.run(f"systemd-run -u rig-proxy python3 /srv/proxy.py {folder}")
    wait_for(lambda: node.out("ss -Hltn sport 3128"), "the proxy")
    return full_configuration.spec()["proxy"]


def programs_started(node):
    node.run("strace -f -qq -z -e trace=execve -e signal=none -o /tmp/trace nodeprep apply")
    paths = [line.split('"')[1] for line in node.read("/tmp/trace").splitlines() if '"' in line]
    return {path.rpartition("/")[2] for path in paths} - {"nodeprep", "systemctl"}


def test_apt(boot):
    node = boot("plain", prepare=full_configuration.PREPARE)
    node.write("/etc/apt/sources.list", "deb [trusted=yes] http://packages.corp.test/ ./\n")
    proxy = start_proxy(node, "/srv/repository")
    for unknown in ("example.tool", "example-tool=2.0"):
        assert "example" in str(apply(node, [unknown], status=1, proxy=proxy)["steps"])

    hold = "import fcntl, time; f = open('/var/lib/dpkg/lock-frontend', 'w'); fcntl.lockf(f, 2)"
    hold += "; open('/run/held', 'w'); time.sleep(9999)"
    node.run(["systemd-run", "-u", "rig-holder", "python3", "-c", hold])
    wait_for(lambda: node.exists("/run/held"))
    node.write("/srv/input.yaml", document({"packages": ["example-tool=1.0"], "proxy": proxy}))
    impatient = (
        "import sys; from nodeprep.host import packages; from nodeprep.cli.main import main;"
        "packages.LOCK_SECONDS = 0; sys.exit(main('apply -c /srv/input.yaml --name test'.split()))"
    )
    assert "still found its lock held" in node.run(["python3", "-c", impatient], check=False).stderr
    with node.spawn("nodeprep apply") as waiting:
        assert any("waiting for another package manager" in line for line in waiting.stdout)
        node.run("systemctl stop rig-holder")
        assert "install example-tool" in waiting.stdout.read() and waiting.wait() == 0

    # awk is only provided, by mawk.
    assert apply(node, ["example-tool=1.0", "awk", "bash"], proxy=proxy)["changed"] == 0
    assert programs_started(node) == set()
    # By hand, with no variables; and then after a dpkg that was cut off.
    node.run("apt-get install --yes --download-only example-extra")
    node.run("dpkg --unpack /var/cache/apt/archives/example-extra*")
    apply(node, ["example-extra"], proxy=proxy)
    assert "stays installed" in str(apply(node, [])["steps"])
    assert node.out("dpkg-query -Wf '${db:Status-Abbrev}' 'example-*'").split() == ["ii", "ii"]


def build_rpm(folder):
    (folder / "example.spec").write_text(SPEC)
    places = ["-D", f"_topdir {folder}/build", "-D", f"_rpmdir {folder}"]
    subprocess.run(["rpmbuild", "--quiet", "-bb", *places, folder / "example.spec"], check=True)


def test_dnf(boot):
    rpms = cache.cached("example-rpm", SPEC, build_rpm)
    node = boot("plain", prepare=AS_AMAZON_LINUX, binds_ro=[f"{rpms}:/opt/rpms"])
    proxy = start_proxy(node, "/srv/rpms")
    assert "absent-tool" in str(apply(node, ["absent-tool"], status=1, proxy=proxy)["steps"])
    node.run("rm -r /var/cache/dnf/*; dnf makecache")  # by hand, with no variables
    apply(node, ["example-tool=1.0"], proxy=proxy)
    assert node.out("rpm -q example-tool") == "example-tool-1.0-1.noarch"
    assert apply(node, ["example-tool", "example-capability"], proxy=proxy)["changed"] == 0
    # Debian's rpm asks a shell where its database is.
    assert programs_started(node) - {"sh", "bash"} == {"rpm"}
