"""Calls of bootstrap.sh, and the kubelet arguments inside them."""

import base64

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeprep.cluster import checks
from nodeprep.cluster.calls import FLAGS, Call, parse_call
from nodeprep.cluster.labels import Taint, label_problem, taint_problem
from nodeprep.cluster.quoting import quote_word, read_extra_args, read_flags_entry, write_extra_args
from nodeprep.config.errors import InputError
from rigs.certificate import outline_ca

GOOD_VALUES = {
    "--apiserver-endpoint": "https://AB12.gr7.eks.example.com",
    "--b64-cluster-ca": outline_ca(),
    "--ip-family": "ipv6",
    "--service-ipv4-cidr": "172.20.0.0/16",
    "--service-ipv6-cidr": "fd00:1::/108",
    "--dns-cluster-ip": "10.100.0.10,fd00:1::a",
    "--use-max-pods": "false",
    "--container-runtime": "dockerd",
    "--containerd-config-file": "/etc/own.toml",
    "--docker-config-json": '{"debug": true}',
    "--enable-docker-bridge": "true",
    "--aws-api-retry-attempts": "5",
    "--pause-container-account": "123456789012",
    "--pause-container-version": "3.10",
    "--enable-local-outpost": "true",
    "--cluster-id": "0f3c-11",
    "--mount-bpf-fs": "false",
    "--local-disks": "raid10",
}


def call(*argv, **environ):
    return parse_call(argv, environ, "part-001")


def kubelet(text):
    return call("demo", "--kubelet-extra-args", text).kubelet


@pytest.mark.parametrize("flag", sorted(set(FLAGS) - {"--kubelet-extra-args"}))
def test_a_flag_and_its_variable_mean_the_same(flag):
    variable, value = FLAGS[flag], GOOD_VALUES[flag]
    assert call("demo", flag, value).options == {variable: value}
    assert call("demo", **{variable: value}).options == {variable: value}
    assert call("demo", flag, value, **{variable: "overridden"}).options == {variable: value}
    assert call("demo", flag, "", **{variable: value}).options == {}


def test_the_name_is_the_first_positional_word_wherever_it_stands():
    found = call("--ip-family", "IPv4", "demo", "extra", CLUSTER_NAME="other")
    assert (found.name, found.dropped, found.options) == ("demo", ["extra"], {"IP_FAMILY": "ipv4"})


@pytest.mark.parametrize(
    ("words", "rule"),
    [
        (["--dns-cluster-ip=10.0.0.10"], "flag-equals-value"),
        (["--use-max-pod", "false"], "unknown-flag"),
        (["stray"], "dropped-word"),
        (["--kubelet-extra-args", "--v=1", "--kubelet-extra-args", "--v=2"], "repeated-flag"),
        (["--use-max-pods", "True"], "odd-switch"),
    ],
)
def test_what_the_script_passes_over_is_reported(words, rule):
    assert [(each.rule, each.fatal) for each in call("demo", *words).problems] == [(rule, False)]


def test_the_last_of_a_repeated_flag_counts():
    found = call("demo", "--kubelet-extra-args", "--a=1", "--kubelet-extra-args", "--b=2")
    assert found.kubelet.flags == {"b": "2"}


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "no cluster name"),
        (["demo", "--help"], "prints its usage"),
        (["--ip-family=ipv4", "demo"], "would take it as the cluster's name"),
        (["--use-max-pod", "false", "demo"], "did you mean --use-max-pods"),
        (["a,b"], "the cluster's name must be"),
        (["demo", "--ip-family"], "give it a value"),
        (["demo", "--ip-family", "dual"], "one of ipv4, ipv6"),
        (["demo", "--ip-family", "ipv4", "--service-ipv6-cidr", "fd00::/108"], "contradicts"),
        (["demo", "--service-ipv4-cidr", "fd00::/108"], "such as 10.100.0.0/16"),
        (["demo", "--service-ipv4-cidr", "10.0.0.0"], "must be a range"),
        (["demo", "--dns-cluster-ip", "10.0.0.300"], "IP addresses"),
        (["demo", "--enable-docker-bridge", "reboot"], "one of true, false"),
        (["demo", "--pause-container-version", "3,5&"], "letters, digits"),
        (["demo", "--docker-config-json", "/etc/daemon.json"], "not a path"),
        (["demo", "--aws-api-retry-attempts", "²"], "whole number"),
        (["demo", "--kubelet-extra-args", "max-pods=3"], "no kubelet flag"),
        (["demo", "--kubelet-extra-args", "--max-pods="], "whole number"),
        (["demo", "--kubelet-extra-args", "--a='x\ny'"], "one line"),
    ],
)
def test_a_bad_call_is_refused_with_its_source(argv, message):
    with pytest.raises(InputError, match="^part-001: .*" + message):
        call(*argv)
    assert any(problem.fatal for problem in Call(argv, {}, "part-001").problems)


def test_a_call_keeps_only_the_scripts_variables():
    first = call("demo", "--local-disks", "mount", IP_FAMILY="ipv6", AWS_SECRET_ACCESS_KEY="hush")
    assert first.environ == {"IP_FAMILY": "ipv6"}


@pytest.mark.parametrize(
    ("labels", "generated"),
    [
        ("eks.amazonaws.com/nodegroup=a", True),
        ("karpenter.sh/nodepool=a", True),
        ("eks.amazonaws.com/capacityType=SPOT", False),
        ("team=a", False),
    ],
)
def test_a_generated_call_is_known_by_its_labels(labels, generated):
    assert call("demo", "--kubelet-extra-args", f"--node-labels={labels}").generated is generated


def test_kubelet_flags_in_every_spelling():
    args = kubelet(
        '--node-labels="a=1, b" --node_labels c=3,a=2, -v4 --oom-score-adj -999 \\\n'
        "--fail-swap-on --kube-reserved=cpu=1,memory=1Gi --kube-reserved cpu=2 "
        "--cluster-dns=10.0.0.10 --cluster-dns=10.0.0.11 --eviction-hard=nodefs.available<5%% "
        "--register-with-taints=x:NoExecute --register-with-taints=y=1:NoSchedule"
    )
    assert args.labels == {"a": "2", "b": "", "c": "3"}
    assert [str(taint) for taint in args.taints.values()] == ["x=:NoExecute", "y=1:NoSchedule"]
    assert args.flags == {
        "v": "4",
        "oom-score-adj": "-999",
        "fail-swap-on": None,
        "kube-reserved": "cpu=2,memory=1Gi",
        "cluster-dns": "10.0.0.10,10.0.0.11",
        "eviction-hard": "nodefs.available<5%",
    }


@given(st.lists(st.text("ab %'\"\\=$,;nH", max_size=8), max_size=4))
def test_words_survive_both_joiners_quoting(words):
    assert read_flags_entry(" ".join(map(quote_word, words))) == words
    assert read_extra_args(write_extra_args(words)) == words


@pytest.mark.parametrize(
    ("key", "value", "accepted"),
    [
        ("team", "", True),
        ("example.com/a_b.c", "A-1", True),
        ("node.kubernetes.io/lifecycle", "spot", True),
        ("x.kubelet.kubernetes.io/a", "b", True),
        ("topology.kubernetes.io/zone", "b", True),
        ("notkubernetes.io/a", "b", True),
        ("node-role.kubernetes.io/worker", "", False),
        ("kubernetes.io/role", "node", False),
        ("k8s.io/a", "b", False),
        ("Example.com/a", "b", False),
        ("/a", "b", False),
        ("a/b/c", "d", False),
        ("a" * 64, "b", False),
        ("a", "b" * 64, False),
        ("a", "-b", False),
        ("a", "b c", False),
        ("a", "é", False),
    ],
)
def test_labels(key, value, accepted):
    assert (label_problem(key, value) == "") is accepted


@pytest.mark.parametrize("text", ["a", "a=b", "a=b:noschedule", "a=b=c:NoExecute", ":NoExecute"])
def test_bad_taints(text):
    assert taint_problem(Taint.parse(text))


@pytest.mark.parametrize(
    ("endpoint", "host"),
    [
        ("https://AB.example.com", "AB.example.com"),
        ("https://10.0.0.1:6443/", "10.0.0.1"),
        ("https://[fd00::1]:443", "fd00::1"),
        ("http://example.com", None),
        ("example.com", None),
        ("https://", None),
        ("https://a,b", None),
        ("https://a/b&c", None),
        ("https://a:port", None),
        ("https://a\r", None),
        ("https://user:hush@a", None),
    ],
)
def test_endpoints(endpoint, host):
    problem = checks.endpoint_problem(endpoint)
    assert (None if problem else checks.endpoint_host(endpoint)) == host
    assert "hush" not in problem


def test_certificates():
    def problem(pem):
        return checks.certificate_problem(base64.b64encode(pem).decode())

    pem = base64.b64decode(outline_ca())
    lines = pem.splitlines(True)
    assert problem(pem) == problem(pem + pem) == problem(pem.replace(b"\n", b"\r\n")) == ""
    assert checks.certificate_problem(base64.encodebytes(pem).decode()) == ""
    assert "must be that text in base64" in checks.certificate_problem(pem.decode())
    assert "not valid base64" in checks.certificate_problem(outline_ca()[:-1])
    assert "not of a PEM certificate" in problem(outline_ca().encode())
    assert "damaged" in problem(b"".join(lines[:-1]))
    assert "damaged" in problem(b"".join(lines[:2] + lines[3:]))
