"""Calls at once, and runs that are killed, end as the clean run does."""

import pytest

from rigs import soak
from rigs.container import OTHER_ENDPOINT, bootstrap_call, node_config
from rigs.hand_off import (
    CONTAINERD,
    HOOK,
    assert_same,
    eks_call,
    extra,
    in_soak,
    jq,
    outcome,
    user_call,
)


def at_once(node, calls):
    children = [node.spawn(call) for call in calls]
    outputs = [child.communicate(timeout=300)[0] for child in children]
    return [output for child, output in zip(children, outputs) if child.returncode]


def test_one_of_two_calls_at_once_fails_with_the_script_alone(boot):
    assert at_once(boot("mv", nodeprep=False), [user_call(), eks_call()])


def test_two_calls_at_once(boot):
    node = boot("final", prepare=HOOK)
    node.run(f"{user_call()}; {eks_call()}")
    clean = outcome(node)
    node.destroy()
    for round_number in range(15):
        # Most rounds reuse the node: without its saved calls, both run the script again.
        if round_number % 8 == 0 or soak.SOAK:
            node.destroy()
            node = boot("final", prepare=HOOK)
        else:
            node.run("nodeprep forget bootstrap")
        assert at_once(node, [user_call(), eks_call()]) == []
        assert_same(node, clean)


def journeys():
    """What a node has run before, and the command that gets killed."""
    settings = node_config(
        kubelet={"config": {"podPidsLimit": 99}}, containerd={"config": "oom_score = -9"}
    )
    edited = f"{user_call(*CONTAINERD)}; {jq('.podPidsLimit = 7')}"
    changed = bootstrap_call(*CONTAINERD, "--pause-container-version", "9", endpoint=OTHER_ENDPOINT)
    return {
        "first": ("true", user_call(*CONTAINERD)),
        "change": (edited, changed),
        "adoption": (f"NODEPREP_IN_JOINER=1 {user_call()}", bootstrap_call(*extra("--v=5"))),
        "settings": ("true", f"nodeprep apply -c - <<'END'\n{settings}END"),
    }


@pytest.mark.parametrize(
    ("image", "journey", "count"),
    [
        ("mv", "first", 4),
        ("final", "change", 4),
        in_soak("final", "first", 3),
        in_soak("mv", "change", 3),
        in_soak("mv", "adoption", 3),
        in_soak("final", "settings", 3),
    ],
)
def test_a_killed_run_is_finished_by_the_next(boot, image, journey, count):
    earlier, command = journeys()[journey]

    def prepared():
        node = boot(image, prepare=HOOK)
        node.run(earlier)
        return node

    node = prepared()
    with node.mutations() as seen:
        node.run(command)
    clean = outcome(node)
    node.destroy()
    moments = [(at, when) for at in range(1, len(seen) + 1) for when in ("before", "after")]
    for at, when in soak.sample(moments, count, seed=len(journey) + len(image)):
        node = prepared()
        with node.mutations(kill_at=at, moment=when):
            node.run(command, check=False)
        print(f"killed {when} {seen[at - 1]}")
        assert node.killed
        node.run(command)
        assert_same(node, clean)
        node.destroy()


@pytest.mark.parametrize("joined", [False, True])
def test_a_power_cut_in_the_script_is_finished_by_the_next_boot(boot, joined):
    node = boot("final", prepare=HOOK)
    if joined:
        node.run(bootstrap_call())
    # The script runs this helper when its files are written, and before it starts kubelet.
    node.write("/etc/eks/bootstrap-gpu.sh", "#!/bin/sh\nrm $0; sync; echo cut; sleep 600\n")
    child = node.spawn(user_call(endpoint=OTHER_ENDPOINT))
    assert any(line.strip().endswith("cut") for line in child.stdout)
    node.power_off()
    child.communicate()
    node.boot()
    assert node.kubelet().max_pods == 100 and OTHER_ENDPOINT in node.kubelet().kubeconfig
    assert joined or len(node.starts()) == 1
    node.run("nodeprep plan --check")
