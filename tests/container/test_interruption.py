"""A first run of the full configuration is killed, or a program that it starts fails or hangs.

The next run must reach the node that an undisturbed run gives. CI takes a seeded sample of the
moments and programs, and a soak takes them all.
"""

import json
from contextlib import contextmanager

import pytest

from rigs import full_configuration as full
from rigs import outside_faults
from rigs.container import Node, bootstrap_call, node_config, unavailable
from rigs.soak import SOAK, sample

# Each case refreshes the trust store, which takes a second with all of Debian's authorities.
FEW_AUTHORITIES = """
sed -i '/^mozilla/{/ISRG/!d}' /etc/ca-certificates.conf
update-ca-certificates --fresh
"""
# nodeadm writes its flags in a random order; what kubelet loaded is compared instead.
IGNORED = [*full.IGNORED, "/etc/eks/kubelet/environment"]
KERNEL = "cat /proc/sys/net/core/somaxconn /proc/sys/net/ipv4/ip_local_port_range"


class HandOff:
    """An image that holds the full configuration, and the node that a clean first run gives.

    On a bootstrap.sh image the run is the hooked call. On a nodeadm image it is the boot itself.
    """

    def __init__(self, image):
        self.at_boot = image.startswith("nodeadm")
        files = {**outside_faults.FILES}
        files["/etc/nodeprep/config.d/node.yaml" if self.at_boot else "/root/node.yaml"] = (
            full.document()
        )
        prepare = full.PREPARE + FEW_AUTHORITIES + "nodeprep install --hook-bootstrap"
        with Node(image, files=files, prepare=prepare, start=False) as node:
            self.image = node.keep_image()
        with self.node() as node:
            with node.mutations() as self.mutations, outside_faults.programs(node) as self.programs:
                self.first_run(node)
            self.snapshot, self.running = node.snapshot(IGNORED), self._running(node)

    @contextmanager
    def node(self):
        user_data = node_config() if self.at_boot else None
        with Node(self.image, user_data=user_data, start=not self.at_boot) as node:
            if not self.at_boot:
                node.run("install -D -t /etc/nodeprep/config.d -m 600 /root/node.yaml")
            yield node

    def first_run(self, node):
        if self.at_boot:
            node.boot()
        else:
            node.run(bootstrap_call(), check=False)

    def recover(self, node, *, by_reboot):
        if by_reboot:
            node.power_off()
            node.boot()
        if not self.at_boot:
            node.run(bootstrap_call())
        elif not by_reboot:
            node.run("nodeprep apply")
            node.wait_booted()

    def check(self, node, *, by_reboot):
        for start in node.starts():
            assert full.LABELS.items() <= start.labels.items(), "kubelet started unprepared"
            assert "https_proxy" in start.environment, "kubelet started unprepared"
        if node.starts():
            assert node.exists("/srv/example/agent"), "kubelet started unprepared"
        self.recover(node, by_reboot=by_reboot)
        # A killed boot slot stays failed, where the clean node's counts as running.
        found = self.snapshot.differences(node.snapshot(IGNORED))
        assert [line for line in found if not line.startswith("nodeprep-")] == []
        assert self._running(node) == self.running
        steps = json.loads(node.out("nodeprep plan --json"))["steps"]
        assert [step for step in steps if step["status"] != "unchanged"] == []

    def _running(self, node):
        """What the kernel and the daemons have loaded, which the files alone don't show."""
        assert node.active("kubelet") and node.active("containerd")
        kubelet, containerd = node.kubelet(), node.starts("containerd")[-1]
        proxies = [daemon.environment.get("no_proxy") for daemon in (kubelet, containerd)]
        stale = "systemctl show -p NeedDaemonReload kubelet containerd example | grep -c yes"
        asked = node.out(f"{KERNEL}; {stale}; stat -c %F /run/xtables.lock")
        return kubelet.loaded, containerd.files, proxies, asked

    def killed(self, number, moment):
        with self.node() as node:
            with node.mutations(kill_at=number, moment=moment):
                self.first_run(node)
            self.check(node, by_reboot=number % 3 == 0 and moment == "after")
            return node.killed

    def disturbed(self, number, kind):
        with self.node() as node:
            with outside_faults.programs(node, number, kind) as seen:
                self.first_run(node)
            assert node.run(["pgrep", "-f", "sleep 777[7]"], check=False).returncode == 1
            self.check(node, by_reboot=False)
            return len(seen) >= number


@pytest.fixture(scope="module", params=["final", "nodeadm", *(["mv", "nodeadm-old"] * SOAK)])
def hand_off(request):
    if unavailable():
        pytest.skip(unavailable())
    made = HandOff(request.param)
    yield made
    made.image.destroy()


def run_cases(attempt, descriptions, variants, count):
    cases = [(number, each) for number in range(1, len(descriptions) + 1) for each in variants]
    failures, struck = [], []
    for number, variant in sample(cases, count):
        case = f"{variant} {number} of {len(descriptions)} ({descriptions[number - 1][:100]})"
        try:
            struck.append(attempt(number, variant))
            print("converged:" if struck[-1] else "not reached:", case, flush=True)
        except AssertionError as error:
            failures.append(f"{case}: {error}")
            print("FAILED:", failures[-1], flush=True)
    assert not failures, "\n\n".join(failures)
    # A run that polls systemd less often than the clean one did may end before its last numbers.
    assert sum(struck) * 2 >= len(struck) > 0


def test_killed_before_and_after_each_mutation(hand_off):
    run_cases(hand_off.killed, hand_off.mutations, ("before", "after"), 3)


def test_each_outside_program_fails_or_hangs(hand_off):
    run_cases(hand_off.disturbed, hand_off.programs, ("fail", "hang"), 2)
