"""The metadata client against the loopback service, well and unwell."""

import socket
import subprocess
import sys

import pytest

from nodeprep.config.errors import StepError
from nodeprep.host.metadata import Metadata
from rigs.cache import REPOSITORY
from rigs.imds import INSTANCE_ID, Imds

ID = "meta-data/instance-id"
ENDPOINT = "AWS_EC2_METADATA_SERVICE_ENDPOINT"


@pytest.fixture
def imds():
    with Imds() as service:
        yield service


def patient(imds, **variables):
    return Metadata({**imds.environ, **variables}, seconds=120)


def methods(imds):
    return [method for method, _ in imds.requests]


def test_one_token_serves_every_item_and_each_is_asked_for_once(imds):
    metadata = patient(imds)
    assert metadata.get(ID) == metadata.get("/" + ID) == INSTANCE_ID
    assert metadata.get("meta-data/placement/region") == "us-west-2"
    assert methods(imds) == ["PUT", "GET", "GET"]


def test_what_is_absent_is_none(imds):
    assert patient(imds).get("meta-data/tags/instance/team") is None
    assert patient(imds).user_data() is None


@pytest.mark.parametrize("data", [b"", b"\x1f\x8b\x08\x00\xff\r\n"])
def test_user_data_arrives_byte_for_byte(imds, data):
    imds.user_data = data
    assert patient(imds).user_data() == data


def test_an_expired_token_is_replaced(imds):
    metadata = patient(imds)
    metadata.get("meta-data/mac")
    imds.expire_tokens()
    assert metadata.get(ID) == INSTANCE_ID
    assert methods(imds) == ["PUT", "GET", "GET", "PUT", "GET"]


def test_passing_trouble_is_waited_out(imds):
    imds.failures = [429, 503, 500]
    assert patient(imds).get(ID) == INSTANCE_ID
    assert methods(imds) == ["PUT"] * 4 + ["GET"]


@pytest.mark.parametrize(
    ("status", "advice"), [(403, "HttpEndpoint"), (404, "IMDSv2"), (302, "IMDSv2")]
)
def test_a_refusal_is_not_tried_again(imds, status, advice):
    imds.status = status
    with pytest.raises(StepError, match=f"refused a token .status {status}.*{advice}"):
        patient(imds).get(ID)
    assert len(imds.requests) == 1


@pytest.mark.parametrize(("fault", "value"), [("delay", 3600), ("trickle", 0.05)])
def test_a_slow_service_is_given_up_on(imds, fault, value):
    setattr(imds, fault, value)
    with pytest.raises(StepError, match=r"within 0.6 seconds: it doesn't answer in time"):
        Metadata(imds.environ, seconds=0.6).get(ID)


@pytest.fixture
def hurried(monkeypatch):
    """Pauses pass at once on a clock of their own, while each request has its whole limit."""
    import time

    pauses = []
    real = time.monotonic
    monkeypatch.setattr(time, "sleep", pauses.append)
    monkeypatch.setattr(time, "monotonic", lambda: real() + sum(pauses))
    return pauses


@pytest.mark.parametrize(
    ("status", "cause"), [(429, "throttling"), (503, "throttling"), (500, "failing"), (401, "own")]
)
def test_lasting_trouble_ends_within_the_limit(imds, hurried, status, cause):
    imds.status = status
    with pytest.raises(StepError, match=f"{ID} from .*{imds.url} within 600 seconds: .*{cause}"):
        Metadata(imds.environ, seconds=600).get(ID)
    assert 300 < sum(hurried) < 600
    assert len(imds.requests) < 100


def test_an_absent_service_is_named(hurried):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(StepError, match=f"{url} .*connection refused.*METADATA_DISABLED"):
            Metadata({ENDPOINT: url}, seconds=600).get(ID)


def test_a_proxy_is_never_used(imds, monkeypatch):
    with Imds() as proxy:
        for name in ("http_proxy", "HTTP_PROXY", "ALL_PROXY"):
            monkeypatch.setenv(name, proxy.url)
        for name in ("no_proxy", "NO_PROXY"):
            monkeypatch.delenv(name, raising=False)
        assert patient(imds).get(ID) == INSTANCE_ID
        assert proxy.requests == []


def test_disabled_asks_nothing(imds):
    metadata = patient(imds, AWS_EC2_METADATA_DISABLED="TRUE")
    assert not metadata.enabled
    with pytest.raises(StepError, match="AWS_EC2_METADATA_DISABLED"):
        metadata.get(ID)
    assert imds.requests == []


@pytest.mark.parametrize(
    ("environ", "endpoint"),
    [
        ({}, "http://169.254.169.254"),
        ({ENDPOINT + "_MODE": "IPv6"}, "http://[fd00:ec2::254]"),
        ({ENDPOINT + "_MODE": "IPv6", ENDPOINT: "http://[::1]:1338/"}, "http://[::1]:1338"),
    ],
)
def test_the_endpoint_follows_the_sdk_variables(environ, endpoint):
    assert Metadata(environ).endpoint == endpoint


@pytest.mark.parametrize(
    "environ",
    [{ENDPOINT: "127.0.0.1"}, {ENDPOINT: "http://a:secret@127.0.0.1"}, {ENDPOINT + "_MODE": "v6"}],
)
def test_a_bad_variable_is_named(environ):
    with pytest.raises(StepError, match=ENDPOINT) as refusal:
        _ = Metadata(environ).endpoint
    assert "secret" not in str(refusal.value)


def test_a_path_stays_a_path(imds):
    assert patient(imds).get("meta-data/tags/instance/a b?c#d") is None
    assert imds.requests[-1] == ("GET", "/latest/meta-data/tags/instance/a%20b%3Fc%23d")
    with pytest.raises(StepError, match=r"must not contain '\.\.'"):
        patient(imds).get("meta-data/../user-data")


def test_an_endless_answer_is_refused(imds):
    imds.user_data = bytes(2 * 1024 * 1024)
    with pytest.raises(StepError, match="larger than 1 MiB"):
        patient(imds).user_data()


def test_requests_and_tenacity_load_only_for_a_request():
    code = (
        "import sys; from nodeprep.host.metadata import Metadata; Metadata({}).enabled;"
        "print({'requests', 'tenacity'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", code], cwd=REPOSITORY / "agent")
    assert output == b"set()\n"
