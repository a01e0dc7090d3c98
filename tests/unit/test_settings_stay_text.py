"""No value becomes a second directive, option or command: it is refused, or it stays one value."""

import base64
import configparser
import os
import subprocess
import tempfile
from contextlib import contextmanager
from urllib.parse import unquote, urlsplit

import pytest
import tomli
from hypothesis import assume, example, given
from hypothesis import strategies as st

from nodeprep.config.errors import InputError, Where
from nodeprep.config.nodes import Node
from nodeprep.engine.context import Context
from nodeprep.engine.records import Records
from nodeprep.host.machine import Host
from nodeprep.steps import registry, scripts
from nodeprep.steps.assembly import document_steps
from rigs import authority
from rigs.tree import Root, document, nodeprep

PIECES = [
    *"\n\r\t '\"`\\%$;#=,-@:/[]{}|&<>*~!é\u2028",
    "%h",
    "%0A",
    "$(id)",
    "--",
    "\nb=1",
    "..",
    "a",
]
hostile = st.lists(st.sampled_from(PIECES), min_size=1, max_size=4).map("".join)
one_line = hostile.filter(str.isprintable)
# Each example is a run that syncs every file that it writes.
IN_MEMORY = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
URL = "http://proxy.test:3128"
# A good value, and the spec that it stands in.
PLACES = {
    "proxy URL": (URL, lambda v: {"proxy": {"http": v}}),
    "proxy user": ("me", lambda v: {"proxy": {"http": URL, "username": v}}),
    "no-proxy entry": (".corp.test", lambda v: {"proxy": {"http": URL, "noProxy": [v]}}),
    "certificate": ("corp", lambda v: {"certificates": [{"name": v, "pem": authority.pem()}]}),
    "registry": ("docker.io", lambda v: {"registries": [{"host": v}]}),
    "server": ("https://s.test/v2", lambda v: {"registries": [{"host": "a", "server": v}]}),
    "mirror": ("https://m.test/v2", lambda v: {"registries": [{"host": "a", "mirrors": [v]}]}),
    "sysctl name": ("vm.swappiness", lambda v: {"sysctl": {v: 1}}),
    "sysctl value": ("core", lambda v: {"sysctl": {"kernel.core_pattern": v}}),
    "module": ("nf_nat", lambda v: {"kernelModules": [v]}),
    "module option": ("acct", lambda v: {"kernelModules": [{"name": "a", "options": {v: 1}}]}),
    "option value": ("on", lambda v: {"kernelModules": [{"name": "a", "options": {"b": v}}]}),
}
# A good value that rightly gives other lines: apt's file names whole hosts, and no suffixes.
SECOND_FORM = {"no-proxy entry": "host.corp.test"}
# Values that become a word of a command line.
WORDS = {
    "package": ("lvm2=1.0", lambda v: {"packages": [v]}),
    "module": ("nf_nat", lambda v: {"kernelModules": [v]}),
    "label key": ("example.com/team", lambda v: {"labels": {v: "a"}}),
    "label value": ("payments", lambda v: {"labels": {"team": v}}),
}


def spliced(good):
    cuts = st.sampled_from([0, len(good) - 1, len(good)])
    return st.builds(lambda cut, text: good[:cut] + text + good[cut:], cuts, hostile)


@contextmanager
def applied(spec):
    """The tree after an apply, or None if the input was refused and the tree left alone."""
    with tempfile.TemporaryDirectory(dir=IN_MEMORY) as folder:
        root = Root(folder)
        root.write("/etc/dnf/dnf.conf", "[main]\n")
        root.write("/etc/apt/sources.list", "")
        untouched = root.state()
        root.input.write_bytes(document(spec).encode())
        outcome = nodeprep("apply", "--root", root.path, "-c", root.input)
        assert outcome.status in (0, 2), outcome.stderr
        assert outcome.status == 0 or root.state() == untouched
        yield root if outcome.status == 0 else None


def outline(root):
    """For each file, its top folders and the shape of each line as its reader would split it."""
    files = []
    for name, (*_, content) in root.state().items():
        if content is not None:
            lines = content.decode().splitlines()
            words = [len(line.split()) for line in lines]
            marks = [[line.count(mark) for mark in "\"'`$;\\"] for line in lines]
            if name.startswith("etc/sysctl.d"):  # all after the first = is the value
                words = marks = [(line[0].isalpha(), line.endswith("\\")) for line in lines]
            files.append((name.split("/")[:2], name.count("/"), words, marks))
    return sorted(files)


@pytest.mark.parametrize("place", PLACES)
def test_a_value_adds_no_file_line_word_or_quote(place):
    good, spec = PLACES[place]
    expected = []
    for form in {good, SECOND_FORM.get(place, good)}:
        with applied(spec(form)) as root:
            expected.append(outline(root))

    @given(spliced(good))
    @example("a" + good)
    def check(value):
        with applied(spec(value)) as root:
            assert root is None or outline(root) in expected

    check()


@pytest.mark.parametrize("place", WORDS)
def test_a_value_adds_no_option_or_word(place):
    good, spec = WORDS[place]

    def accepted(value):
        try:
            return document_steps(Node.of({"spec": spec(value)}, Where("test")))
        except InputError:
            return None

    @given(spliced(good))
    @example("-" + good)
    def check(value):
        if accepted(value):
            assert value[0].isalnum() and not set(value) & set("\n\r\t '\"%,$;*")

    assert accepted(good)
    check()


@given(one_line)
def test_a_password_arrives_as_it_was_typed(password):
    login = {"username": "me", "password": password}
    with applied({"proxy": {"http": URL, **login}, "registries": [{"host": "a", **login}]}) as root:
        show = ["sh", "-c", '. "$0"; printf %s "$https_proxy"', root / "/etc/nodeprep/proxy.env"]
        url = subprocess.check_output(show, text=True)
        dnf = configparser.RawConfigParser()
        dnf.read(root / "/etc/dnf/dnf.conf")
        hosts = tomli.loads((root / "/etc/containerd/certs.d/a/hosts.toml").read_text())
    assert (urlsplit(url).hostname, unquote(urlsplit(url).password)) == ("proxy.test", password)
    assert dict(dnf["main"]) == {"proxy": url}
    assert base64.b64decode(hosts["header"]["Authorization"][6:]).decode() == f"me:{password}"


@given(st.lists(hostile, max_size=3), hostile)
def test_a_command_s_words_and_variables_arrive_as_they_were_typed(words, variable):
    assume(words)
    with tempfile.TemporaryDirectory() as folder:
        host = Host(folder)
        context = Context(host, Records(host.files, ""), registry.undo)
        run = ["sh", "-c", 'printf "%s\\0" "$TEXT" "$@" >"$0"', f"{folder}/said", *words]
        scripts.run(context, {"run": run, "retries": 0, "timeoutSeconds": 600}, {"TEXT": variable})
        assert host.files.read_text("/said").split("\0") == [variable, *words, ""]
