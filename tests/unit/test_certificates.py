"""The certificates step on a directory tree. The container tests refresh a real store."""

import hashlib
import ssl
import textwrap

import pytest

from rigs import authority
from rigs.tree import Root, check_step
from rigs.web import Web

AMAZON = "/etc/pki/ca-trust/source/anchors"
DEBIAN = "/usr/local/share/ca-certificates"


def spec(pem):
    return {"certificates": [{"name": "corp", "pem": pem}]}


def by_url(url, content):
    checksum = hashlib.sha256(content).hexdigest()
    return {"certificates": [{"name": "corp", "url": url, "sha256": checksum}]}


def anchors(root, folder=AMAZON):
    return sorted(path.read_text() for path in (root / folder).glob("*.crt"))


@pytest.mark.parametrize(
    ("sign", "folder"), [("/etc/system-release", AMAZON), ("/etc/debian_version", DEBIAN)]
)
def test_life_cycle(tmp_path, sign, folder):
    def prepare(root):
        root.write(sign, "")
        root.write(f"{folder}/theirs.pem", authority.pem("retired"))

    def drift(root):
        assert anchors(root, folder) == sorted([authority.pem(), authority.pem("partner")])
        next((root / folder).glob("*.crt")).write_text("damaged")

    both = authority.pem() + authority.pem("partner")
    check_step(tmp_path, spec(both), spec(authority.pem()), drift, prepare)


@pytest.mark.parametrize(
    "saved",
    [
        lambda pem: pem.replace("\n", "\r\n"),
        lambda pem: "\ufeff" + textwrap.indent(pem, "    "),
        lambda pem: pem.replace("\n", " "),
        lambda pem: f"subject=CN = corp\n{pem}# again\n{pem}",
    ],
)
def test_pem_as_people_paste_it(tmp_path, saved):
    root = Root(tmp_path)
    root.apply(spec(saved(authority.pem())))
    assert anchors(root) == [authority.pem()]


@pytest.mark.parametrize(
    ("damaged", "message"),
    [
        (lambda pem: "hello", "holds no certificate"),
        (lambda pem: pem[:200], "cut short"),
        (lambda pem: pem.replace(pem.splitlines()[3] + "\n", ""), "cut short"),
        (lambda pem: pem.replace("M", "!", 1), "damaged"),
        (lambda pem: pem + pem[5:], "first line"),
        (lambda pem: pem + authority.server_key(), "private key"),
    ],
)
def test_bad_pem_is_refused_and_not_quoted(tmp_path, damaged, message):
    root = Root(tmp_path)
    outcome = root.apply(spec(damaged(authority.pem())), status=2)
    assert message in outcome.stderr and "input.yaml:" in outcome.stderr
    assert authority.server_key().splitlines()[1] not in outcome.stderr
    assert not anchors(root)


@pytest.mark.parametrize("entry", [{}, {"url": "https://pki.example.com/ca.pem"}])
def test_a_source_and_its_checksum_are_required(tmp_path, entry):
    outcome = Root(tmp_path).apply({"certificates": [{"name": "corp", **entry}]}, status=2)
    assert "`url`" in outcome.stderr


@pytest.mark.parametrize("encode", [str.encode, ssl.PEM_cert_to_DER_cert])
def test_a_url_is_fetched_once_and_never_by_a_plan(tmp_path, encode):
    root, content = Root(tmp_path), encode(authority.pem())
    untouched = root.state()
    with Web({"/ca": content}) as web:
        wanted = by_url(web.url + "/ca", content)
        assert root.plan(wanted).with_status("changed") == ["certificate:corp"]
        assert not web.requests
        root.apply(wanted)
        assert root.apply(wanted).report["changed"] == 0
        next((root / AMAZON).iterdir()).unlink()
        root.apply(wanted)
        assert anchors(root) == [authority.pem()] and len(web.requests) == 1
    root.apply({})
    assert root.state() == untouched


@pytest.mark.parametrize(
    ("expected", "message"), [(b"other", "has the sha256"), (b"<html>", "holds no certificate")]
)
def test_a_bad_download_leaves_the_present_certificate(tmp_path, expected, message):
    root = Root(tmp_path)
    root.apply(spec(authority.pem()))
    with Web({"/ca": b"<html>"}) as web:
        assert message in root.apply(by_url(web.url + "/ca", expected), status=1).stderr
    assert anchors(root) == [authority.pem()]
