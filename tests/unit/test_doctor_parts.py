"""The parts of doctor that need no node: its time limit, its scrubbing and its proxy rules."""

import threading
from urllib.parse import urlsplit

import pytest

from nodeprep.diagnose.doctor.examination import run_chains
from nodeprep.diagnose.doctor.facts import Facts
from nodeprep.diagnose.doctor.findings import Diagnosis, Finding, Skip
from nodeprep.diagnose.doctor.proxies import proxy_for
from nodeprep.diagnose.doctor.scrubbing import scrub, scrub_values
from nodeprep.engine.redaction import Redactor
from rigs.tree import nodeprep


def test_a_check_that_hangs_is_left_behind_and_the_node_is_not_called_healthy():
    released = threading.Event()
    chain = {"first": lambda _: released.wait() and [], "second": lambda _: []}
    outcomes = run_chains(Facts({}, 0.05), [chain])
    released.set()
    assert [outcome.status for outcome in outcomes] == ["unknown", "skipped"]
    [finding] = Diagnosis(outcomes).as_json(str)["findings"]
    assert "did not end within 0.05 seconds" in finding["message"]


def test_a_check_that_breaks_does_not_hide_the_causes_of_the_others():
    def skips(_):
        raise Skip("not here")

    checks = {
        "breaks": lambda _: {}["key"],
        "minor": lambda _: [Finding("minor", "", "", aside=True)],
        "skips": skips,
        "finds": lambda _: [Finding("real", "", "")],
    }
    found = Diagnosis(run_chains(Facts({}, 600), [checks])).as_json(str)
    assert [each["cause"] for each in found["findings"]] == ["real", "not-checked", "minor"]
    assert [each["status"] for each in found["checks"]] == [
        "unknown",
        "problem",
        "skipped",
        "problem",
    ]


@pytest.mark.parametrize(
    "text",
    [
        "via http://user:hunter2x@proxy:3128",
        "Authorization: Bearer hunter2x.abc",
        "Proxy-Authorization: Basic hunter2x==",
        "k8s-aws-v1.hunter2xhunter2x",
        "GET /x?a=b&X-Amz-Signature=hunter2x&c=d",
        "AWS_SECRET_ACCESS_KEY=hunter2x",
        'password = "two hunter2x"',
        "password: hunter2x",
        '{"auth": "hunter2x"}',
        "{Username:me Password:hunter2x Auth:hunter2x}",
        'FLAG: --manifest-url-header="X-Key:hunter2x"',
        "-----BEGIN EC PRIVATE KEY-----\nhunter2x\n-----END EC PRIVATE KEY-----",
    ],
)
def test_secrets_that_no_input_names_are_scrubbed(text):
    assert "hunter2x" not in scrub(text, Redactor())


def test_causes_survive_scrubbing():
    text = "getting credentials: exec: executable aws failed; basic authentication; bad token"
    assert scrub(text, Redactor()) == text


def test_data_is_scrubbed_before_it_is_quoted():
    redact = Redactor()
    redact.add(['a"b\\c'])
    data = {"staticPodURLHeader": {"X": ["y"]}, "list": ['is a"b\\c', 5]}
    assert scrub_values(data, redact) == {
        "staticPodURLHeader": "[hidden]",
        "list": ["is [hidden]", 5],
    }


@pytest.mark.parametrize(
    ("server", "no_proxy", "direct"),
    [
        ("api.cluster.test", "", False),
        ("api.cluster.test", "10.0.0.0/8", False),
        ("api.cluster.test", "luster.test", False),
        ("api.cluster.test", "a.test, CLUSTER.test", True),
        ("api.cluster.test", "*.cluster.test", True),
        ("cluster.test", ".cluster.test", False),
        ("api.cluster.test", "api.cluster.test:443", True),
        ("api.cluster.test:6443", "api.cluster.test:443", False),
        ("api.cluster.test", "*", True),
        ("10.1.2.3", "10.0.0.0/8", True),
        ("[2001:db8::1]", "2001:db8::1", True),
        ("127.0.0.1", "", True),
    ],
)
def test_the_proxy_is_chosen_as_go_chooses_it(server, no_proxy, direct):
    environment = {"https_proxy": "proxy.test:3128", "NO_PROXY": no_proxy}
    proxy = proxy_for(urlsplit(f"https://{server}"), environment)
    assert (proxy and proxy.geturl()) == (None if direct else "http://proxy.test:3128")


def test_bad_options_are_refused_before_any_check(tmp_path):
    taken = tmp_path / "taken"
    taken.write_text("mine")
    for words, error in (
        (["--bundle", taken], "exists"),
        (["--bundle", tmp_path / "no/such"], "doesn't exist"),
        (["--timeout", "nan"], "--timeout"),
    ):
        outcome = nodeprep("doctor", *words)
        assert (outcome.status, error in outcome.stderr) == (2, True)
    assert taken.read_text() == "mine"
