"""Carrying users' edits over, and working out the originals of a node that is adopted."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeprep.handoff.script import adoption, edits, paths

KUBECONFIG = """\
clusters:
- cluster:
    server: MASTER_ENDPOINT
users:
- user:
    exec:
      args:
        - "token"
        - "-i"
        - "CLUSTER_NAME"
        - --region
        - "AWS_REGION"
"""


@pytest.mark.parametrize(
    ("base", "edited", "new", "wanted", "whole"),
    [
        ("a\nb\n", "a\nb\nmine\n", "A\nb\n", "A\nb\nmine\n", True),
        ("a\nb\nc\n", "a\nc\n", "a\nb\nC\n", "a\nC\n", True),
        ("a\nb\n", "a\nmine\n", "a\ntheirs\n", "a\ntheirs\n", False),
        ("'--ip=1 --v=2'\n", "'--ip=1 --v=4'\n", "'--ip=9 --v=2'\n", "'--ip=9 --v=4'\n", True),
        ("a\nb\n", "a\nb\n[t]\nk\n", "A\nb\n[t]\nk\n", "A\nb\n[t]\nk\n", True),
        (None, "mine\n", None, "mine\n", True),
        (None, "mine\n", "theirs\n", "theirs\n", False),
        ("a\n", "a\nmine\n", None, None, False),
    ],
)
def test_text(base, edited, new, wanted, whole):
    assert edits.carry(base, edited, new) == (wanted, whole)


def test_json_is_merged_by_key():
    base = {"dns": ["1"], "gone": 1, "reserved": {"cpu": "1", "memory": "1"}}
    edited = {"dns": ["2"], "mine": False, "reserved": {"cpu": "2", "memory": "1"}}
    new = {"dns": ["3"], "gone": 1, "reserved": {"cpu": "1", "memory": "3"}}
    text, whole = edits.carry(*map(json.dumps, (base, edited, new)))
    assert json.loads(text) == {
        "dns": ["3"],
        "mine": False,
        "reserved": {"cpu": "2", "memory": "3"},
    }
    assert not whole


@given(st.sets(st.integers(0, 9)), st.sets(st.integers(0, 9)))
def test_edits_of_different_lines_all_survive(mine, theirs):
    def version(*changes):
        marks = {number: mark for numbers, mark in changes for number in numbers}
        return "".join(f"key{n}={marks.get(n, 'stock')}\n# note{n}\n" for n in range(10))

    mine -= theirs
    carried = edits.carry(version(), version((mine, "mine")), version((theirs, "theirs")))
    assert carried == (version((mine, "mine"), (theirs, "theirs")), True)


@given(
    st.lists(st.sampled_from(["\n", "[debug]\n", "level = 1\n", "x = 2\n"]), min_size=1, max_size=5)
)
def test_a_replayed_append_is_dropped(block):
    once = "version = 2\n\n[grpc]\n" + "".join(block)
    assert edits.without_repeats(once, once + "".join(block)) == once


def test_a_line_that_stands_elsewhere_too_is_no_repeat():
    text = "[a]\non = true\n[b]\non = true\n"
    assert edits.without_repeats("[a]\non = true\n[b]\n", text) == text


def bootstrapped(kubeconfig):
    for placeholder, value in [
        ("MASTER_ENDPOINT", "https://api.example.com"),
        ("CLUSTER_NAME", "token"),
        ("AWS_REGION", "eu-west-1"),
    ]:
        kubeconfig = kubeconfig.replace(placeholder, value)
    return {
        **dict.fromkeys(paths.TRACKED),
        paths.CA: "certificate",
        paths.KUBECONFIG: kubeconfig,
        paths.KUBELET_CONFIG: '{"maxPods": 29, "mine": 1}',
        paths.KUBELET_UNIT: "Requires=containerd.service",
        paths.KUBELET_ARGS: "Environment='A=--pod-infra-container-image=example.com/idle:1'",
        paths.CONTAINERD_CONFIG: 'sandbox_image = "example.com/idle:1"\n',
        paths.SANDBOX_UNIT: "sandbox",
    }


@pytest.mark.parametrize(
    "kubeconfig",
    [
        KUBECONFIG,
        'server: "MASTER_ENDPOINT"\nargs: [token, -i, CLUSTER_NAME, --region, AWS_REGION]',
    ],
)
def test_adoption_finds_the_originals(kubeconfig):
    found = bootstrapped(kubeconfig)
    assert adoption.has_run(found)
    before = adoption.originals(found)
    assert before[paths.KUBECONFIG] == kubeconfig
    assert before[paths.TEMPLATE] == 'sandbox_image = "SANDBOX_IMAGE"\n'
    assert before["/etc/eks/containerd/sandbox-image.service"] == "sandbox"
    assert json.loads(before[paths.KUBELET_CONFIG]) == {"mine": 1}
    assert not adoption.has_run(before)
