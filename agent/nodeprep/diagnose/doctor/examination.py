"""Runs the checks side by side within one time limit, and lists what they find in causal order."""

from __future__ import annotations

import threading
import time
from functools import partial
from typing import Any, Callable, Iterable, Mapping

from nodeprep.config.errors import InputError, NodeprepError, describe
from nodeprep.diagnose.doctor import launch, membership, network, preparation, services
from nodeprep.diagnose.doctor.facts import Facts
from nodeprep.diagnose.doctor.findings import (
    OK,
    PROBLEM,
    SKIPPED,
    UNKNOWN,
    Diagnosis,
    Finding,
    Outcome,
    Skip,
)
from nodeprep.diagnose.doctor.scrubbing import scrub

Check = Callable[[Facts], Iterable[Finding]]

# With start-up and printing, under 15 seconds.
SECONDS = 13.0
# What comes earlier can cause what comes later.
ON_THE_NODE: Mapping[str, Check] = {
    "metadata": launch.check_metadata,
    "user-data": launch.check_user_data,
    "flavour": launch.check_flavour,
    "input": preparation.check_input,
    "last-run": preparation.check_last_run,
    "gate": preparation.check_gate,
    "parts": launch.check_parts,
    "joiner": services.check_joiner,
    "disks": preparation.check_disks,
    "runtime": services.check_runtime,
    "pause-image": services.check_pause_image,
    "lock-file": services.check_lock_file,
    "kubelet": services.check_kubelet,
    "drift": preparation.check_drift,
    "kubelet-settings": services.check_kubelet_settings,
}
# Each of these needs the one before it.
TO_THE_CLUSTER: Mapping[str, Check] = {
    "dns": network.check_dns,
    "proxy": network.check_proxy,
    "tcp": network.check_tcp,
    "tls": network.check_tls,
    "clock": network.check_clock,
    "credentials": membership.check_credentials,
    "node": membership.check_node,
}


def examine(facts: Facts, *, debug: bool = False) -> dict[str, Any]:
    """The diagnosis as JSON data, without secrets."""
    if not facts.host.privileged:
        raise InputError("doctor needs root to read kubelet's files; use sudo")
    if not facts.host.has_systemd:
        raise InputError("doctor examines a running node, and systemd isn't running here")
    facts.learn_secrets()
    chains = [{name: check} for name, check in ON_THE_NODE.items()]
    outcomes = run_chains(facts, [*chains, TO_THE_CLUSTER], debug=debug)
    return Diagnosis(outcomes).as_json(partial(scrub, redact=facts.redact))


def run_chains(
    facts: Facts, chains: list[Mapping[str, Check]], *, debug: bool = False
) -> list[Outcome]:
    """A check that hangs, as on a dead disk or resolver, is left behind in its thread."""
    done: dict[str, Outcome] = {}

    def work(chain: Mapping[str, Check]) -> None:
        for name, check in chain.items():
            done[name] = _run(facts, name, check, debug)

    threads = [threading.Thread(target=work, args=(chain,), daemon=True) for chain in chains]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join(max(facts.deadline - time.monotonic(), 0))
    ended = dict(done)
    for chain in chains:
        stuck, *waiting = [name for name in chain if name not in ended] or [""]
        if stuck:
            problem = f"it did not end within {facts.seconds:g} seconds"
            ended[stuck] = _unknown(stuck, problem, "what it looks at may hang; try --timeout 60")
        ended.update((name, Outcome(name, SKIPPED, f"after {stuck}")) for name in waiting)
    return [ended[name] for chain in chains for name in chain]


def _run(facts: Facts, name: str, check: Check, debug: bool) -> Outcome:
    findings: list[Finding] = []
    try:
        findings.extend(check(facts))
    except Skip as skip:
        if not findings:
            return Outcome(name, SKIPPED, str(skip))
    except Exception as error:
        if debug and not isinstance(error, NodeprepError):
            import traceback

            traceback.print_exc()
        if not findings:
            return _unknown(name, describe(error), "correct that, and run doctor again")
    return Outcome(name, PROBLEM if findings else OK, findings=findings)


def _unknown(name: str, problem: str, fix: str) -> Outcome:
    """A node that could not be examined is not called healthy."""
    finding = Finding(
        "not-checked", f"the check of {name} has no result: {problem}", fix, aside=True
    )
    return Outcome(name, UNKNOWN, problem, [finding])
