"""Downloads, against servers on loopback."""

import base64
import gzip
import hashlib

import pytest

from nodeprep.config.errors import StepError
from nodeprep.host import downloads
from nodeprep.host.machine import Host
from rigs import authority
from rigs.web import Web

BODY = b"payload\n" * 1000
SUM = hashlib.sha256(BODY).hexdigest()


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(downloads, "FIRST_PAUSE_SECONDS", 0)


@pytest.fixture
def web():
    with Web({"/file": BODY}) as server:
        yield server


def get(url, checksum=SUM, *, environ=None, environment=None, **options):
    host = Host(read_only=True, environ=environ or {})
    return downloads.download(host, url, checksum, environment=environment or {}, **options)


def test_follows_redirects_and_takes_an_upper_case_checksum(web):
    web.answers = [(302, {"Location": "/file"}, b"")]
    assert get(web.url + "/moved", SUM.upper()) == BODY


def test_wrong_checksum_names_both_and_is_not_retried(web):
    with pytest.raises(StepError, match=f"{SUM}, not 0{{64}}"):
        get(web.url + "/file", "0" * 64)
    assert len(web.requests) == 1


def test_passing_failures_are_retried(web):
    cut_short = (200, {"Content-Length": len(BODY)}, BODY[:10])
    web.answers = [(503, {}, b""), (429, {}, b""), cut_short]
    said = []
    assert get(web.url + "/file", progress=said.append) == BODY
    assert len(said) == 3 and "503" in said[0]


@pytest.mark.parametrize(
    ("answer", "message", "requests"),
    [
        ((503, {}, b""), "in 5 tries: the answer was 503", 5),
        ((404, {}, b""), "the answer was 404", 1),
        ((302, {"Location": "/again"}, b""), "redirects more than 10", 11),
        ((302, {"Location": "file:///etc/hostname"}, b""), "neither http nor https", 1),
        ((200, {"Content-Length": 10**12}, b""), "larger than the limit", 1),
        ((200, {"Content-Length": None}, BODY), "larger than the limit", 1),
    ],
)
def test_failures_are_bounded_and_keep_the_url_s_secrets(web, answer, message, requests):
    web.answers = [answer] * 20
    url = web.url.replace("//", "//user:hunter2@") + "/file?signature=hunter2"
    with pytest.raises(StepError, match=message) as raised:
        get(url, limit=100)
    assert len(web.requests) == requests
    assert "hunter2" not in str(raised.value)


def test_a_silent_server_ends_the_try(web, monkeypatch):
    monkeypatch.setattr(downloads, "SILENCE_SECONDS", 0.05)
    web.silent = True
    with pytest.raises(StepError, match="timed out") as raised:
        get(web.url + "/file?signature=hunter2")
    assert "hunter2" not in str(raised.value)


def test_the_checksum_is_that_of_the_bytes_as_sent(web):
    packed = gzip.compress(BODY)
    web.answers = [(200, {"Content-Encoding": "gzip"}, packed)]
    assert get(web.url + "/file", hashlib.sha256(packed).hexdigest()) == packed


def test_trust_is_the_system_s_and_never_that_of_requests(monkeypatch):
    corp = str(authority.folder() / "corp.crt")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", corp)
    monkeypatch.setattr("requests.adapters.DEFAULT_CA_BUNDLE_PATH", corp)
    with Web({"/file": BODY}, tls=True) as web:
        with pytest.raises(StepError, match="not trusted.*`certificates`"):
            get(web.url + "/file")
        assert get(web.url + "/file", environ={"SSL_CERT_FILE": corp}) == BODY


def test_the_configured_proxy_replaces_the_caller_s(web):
    with Web({web.url + "/file": BODY}) as proxy:
        url = proxy.url.replace("//", "//me:p%25%40%24%C3%A9@")
        configured = {"http_proxy": url, "no_proxy": "localhost"}
        assert get(web.url + "/file", environ={"no_proxy": "*"}, environment=configured) == BODY
        ((_, headers),) = proxy.requests
    assert base64.b64decode(headers["Proxy-Authorization"][6:]).decode() == "me:p%@$é"
    assert not web.requests


@pytest.mark.parametrize(
    ("url", "exceptions", "direct"),
    [
        ("https://a.corp.test/", ".corp.test", True),
        ("https://a.corp.test/", "corp.test", True),
        ("https://acorp.test/", "corp.test", False),
        ("https://A.Corp.test:8443/", "x, a.corp.test:8443", True),
        ("https://a.corp.test/", "a.corp.test:8443", False),
        ("https://10.1.2.3/", "10.0.0.0/8", True),
        ("https://11.1.2.3/", "10.0.0.0/8", False),
        ("https://[fd00::1]/", "10.0.0.0/8,fd00::/8", True),
        ("https://a.corp.test/", "*", True),
    ],
)
def test_no_proxy(url, exceptions, direct):
    chosen = downloads.proxy_for(url, {"HTTPS_PROXY": "http://proxy", "no_proxy": exceptions})
    assert chosen == (None if direct else "http://proxy")
