"""The proxy step on a directory tree, and its no-proxy list."""

import configparser
import socket
import subprocess
from types import SimpleNamespace

import pytest

from nodeprep.engine.context import Context
from nodeprep.engine.records import Records
from nodeprep.host.machine import Host
from nodeprep.steps import no_proxy, registry
from rigs.imds import MAC, Imds
from rigs.tree import Root, check_step

URL = "http://proxy.example.com:3128"
PLAIN = {"proxy": {"http": URL, "noProxy": [".corp.example.com"]}}
PASSWORD = "p%ss@w$rd"
WITH_PASSWORD = {"proxy": {"http": URL, "username": "node", "password": PASSWORD}}
ESCAPED = "http://node:p%25ss%40w%24rd@proxy.example.com:3128"
DNF = "[main]\ngpgcheck=1\nproxy=http://old.example.com\n\n[extra]\nproxy=_none_\n"
ENDPOINT = "abc.gr7.us-west-2.eks.amazonaws.com"


def amazon_linux(root):
    root.write("/etc/dnf/dnf.conf", DNF)


def debian(root):
    root.write("/etc/apt/sources.list", "")


def variables(root):
    script = 'set -a; . "$0"; env -0'
    output = subprocess.check_output(["sh", "-c", script, root / "/etc/nodeprep/proxy.env"], env={})
    return dict(pair.split("=", 1) for pair in output.decode().split("\0") if pair)


@pytest.mark.parametrize(
    ("prepare", "drifts"),
    [(amazon_linux, "/etc/dnf/dnf.conf"), (debian, "/etc/nodeprep/proxy.env")],
)
def test_life_cycle(tmp_path, prepare, drifts):
    def drift(root):
        (root / drifts).write_text((root / drifts).read_text().replace("3128", "8080"))

    check_step(tmp_path, WITH_PASSWORD, PLAIN, drift, prepare)


def test_one_url_serves_both_schemes_in_both_cases(tmp_path):
    root = Root(tmp_path)
    root.apply(PLAIN)
    found = variables(root)
    assert {found[name] for name in ("http_proxy", "https_proxy", "HTTPS_PROXY")} == {URL}
    assert found["no_proxy"] == found["NO_PROXY"]
    wanted = {"localhost", "127.0.0.1", "169.254.169.254", "fd00:ec2::254", ".corp.example.com"}
    assert wanted <= set(found["no_proxy"].split(","))


@pytest.mark.parametrize(
    "proxy",
    [
        WITH_PASSWORD["proxy"],
        {"http": ESCAPED},
        {"https": f"http://node:{PASSWORD}@proxy.example.com:3128/"},
    ],
)
def test_password_is_escaped_kept_from_others_and_never_shown(tmp_path, proxy):
    root = Root(tmp_path)
    amazon_linux(root)
    debian(root)
    shown = [root.plan({"proxy": proxy}), root.apply({"proxy": proxy}), root.plan(PLAIN)]
    assert variables(root)["https_proxy"] == ESCAPED
    dnf = configparser.RawConfigParser()
    dnf.read(root / "/etc/dnf/dnf.conf")
    assert (dnf["main"]["proxy"], dnf["extra"]["proxy"]) == (ESCAPED, "_none_")
    files = (path for path in root.path.rglob("*") if path.is_file())
    holders = [path for path in files if b"p%25ss" in path.read_bytes()]
    assert len(holders) >= 3 and not any(path.stat().st_mode & 0o077 for path in holders)
    records = [path.read_text() for path in (root / "/var/lib/nodeprep").rglob("*.json*")]
    for text in [*records, *(each.stdout + each.stderr for each in shown)]:
        assert PASSWORD not in text and "p%25ss" not in text


def test_removal_keeps_later_edits_of_dnf_conf(tmp_path):
    root = Root(tmp_path)
    amazon_linux(root)
    root.apply(WITH_PASSWORD)
    path = root / "/etc/dnf/dnf.conf"
    path.write_text(path.read_text().replace("gpgcheck=1", "gpgcheck=0"))
    root.apply({})
    assert path.read_text() == DNF.replace("gpgcheck=1", "gpgcheck=0")
    assert path.stat().st_mode & 0o777 == 0o644


@pytest.mark.parametrize(
    ("proxy", "message"),
    [
        ({"noProxy": ["a"]}, "lacks 'http'"),
        ({"http": "proxy:3128"}, "a URL such as"),
        ({"http": "http://me:hunter2@proxy/path"}, "a URL such as"),
        ({"http": "http://me:hunter2"}, "a URL such as"),
        ({"http": "http://proxy:70000"}, "from 1 to 65535"),
        ({"http": URL, "password": "hunter2"}, "lacks 'username'"),
        ({"http": "http://me:hunter2@proxy", "username": "me"}, "in its URL or"),
        ({"http": URL, "noProxy": ["a,b"]}, "one host name"),
    ],
)
def test_bad_input(tmp_path, proxy, message):
    outcome = Root(tmp_path).apply({"proxy": proxy}, status=2)
    assert message in outcome.stderr and "hunter2" not in outcome.stderr + outcome.stdout


class Machine:
    """A tree that passes for a running system, with a metadata mock and a scripted resolver."""

    def __init__(self, folder, imds):
        self.root = Root(folder)
        self.imds = imds
        self.dns = socket.EAI_AGAIN
        self.boots = 0
        self.reboot()

    def reboot(self):
        self.boots += 1
        self.root.write("/proc/sys/kernel/random/boot_id", str(self.boots))

    def resolve(self, *_, **__):
        if isinstance(self.dns, int):
            raise socket.gaierror(self.dns, "no answer")
        return [(0, 0, 0, "", (self.dns, 0))]

    def direct(self, *, endpoint=f"https://{ENDPOINT}", api_server="auto", given=()):
        host = Host(str(self.root.path), environ=self.imds.environ)
        host.live = True
        context = Context(host, Records(host.files, ""), registry.undo)
        context.request = SimpleNamespace(endpoint=endpoint, service_cidr="172.20.0.0/16")
        entries = no_proxy.complete(context, list(given), api_server, [URL])
        context.ledger.close()
        return entries


@pytest.fixture
def machine(tmp_path, monkeypatch):
    with Imds() as imds:
        made = Machine(tmp_path, imds)
        resolver = SimpleNamespace(**{**vars(socket), "getaddrinfo": made.resolve})
        monkeypatch.setattr("nodeprep.host.names.socket", resolver)
        yield made


@pytest.mark.parametrize(
    ("dns", "api_server", "listed"),
    [
        ("10.0.3.4", "auto", True),
        ("2001:db8:1::4", "auto", True),
        ("203.0.113.4", "auto", False),
        (socket.EAI_NONAME, "auto", False),
        (socket.EAI_AGAIN, "auto", True),
        ("203.0.113.4", "direct", True),
        ("10.0.3.4", "proxy", False),
    ],
)
def test_only_a_private_endpoint_is_listed(machine, dns, api_server, listed):
    machine.imds.values[f"network/interfaces/macs/{MAC}/vpc-ipv6-cidr-blocks"] = "2001:db8:1::/56"
    machine.dns = dns
    entries = machine.direct(api_server=api_server)
    assert {"10.0.0.0/16", "2001:db8:1::/56", "172.20.0.0/16"} <= set(entries)
    assert (ENDPOINT in entries) == listed


def test_an_endpoint_that_the_joiner_looks_up_is_covered(machine):
    assert ".eks.amazonaws.com" in machine.direct(endpoint="")


def test_silent_dns_does_not_undo_its_last_answer(machine):
    machine.dns = "203.0.113.4"
    assert ENDPOINT not in machine.direct()
    machine.reboot()
    machine.dns = socket.EAI_AGAIN
    assert ENDPOINT not in machine.direct()
    machine.dns = "10.0.3.4"
    assert ENDPOINT in machine.direct()


def test_the_vpc_is_asked_once_a_boot_and_when_the_setting_changes(machine):
    item = f"network/interfaces/macs/{MAC}/vpc-ipv4-cidr-blocks"
    first = machine.direct()
    asked = len(machine.imds.requests)
    machine.imds.values[item] += "\n100.64.0.0/16"
    assert machine.direct() == first and len(machine.imds.requests) == asked
    machine.reboot()
    assert "100.64.0.0/16" in machine.direct()
    machine.imds.values[item] += "\n100.65.0.0/16"
    assert "100.65.0.0/16" in machine.direct(given=["*.corp.test"])
