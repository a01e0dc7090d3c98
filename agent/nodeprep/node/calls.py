"""Calls of bootstrap.sh as saved inputs, and which earlier ones a new call replaces.

A call's name is `bootstrap`, then `:SCRIPT` if a cloud-init script made it, then `:generated` if
it carries the labels of EKS or Karpenter.
"""

from __future__ import annotations

import json
from typing import Any, Sequence

from nodeprep.cluster.calls import Call
from nodeprep.cluster.problems import refuse_fatal
from nodeprep.config.errors import InputError, Where
from nodeprep.engine.records import digest
from nodeprep.handoff import image
from nodeprep.handoff.origin import mentions_hand_off, script_text
from nodeprep.host.machine import Host
from nodeprep.node.saved import CALL, CALLS, Input, SavedInputs

_GENERATED = ":generated"
# The script's own requests need these, also when a later run is the one that calls it.
_PASSED_ON = (
    *("http_proxy", "https_proxy", "no_proxy", "HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"),
    *("AWS_CA_BUNDLE", "AWS_USE_FIPS_ENDPOINT", "AWS_USE_DUALSTACK_ENDPOINT", "IMDS_ENDPOINT"),
)


def as_input(host: Host, words: Sequence[str], script: str) -> Input:
    call = Call(words, host.environ, "")
    name = CALLS + (f":{script}" if script else "") + (_GENERATED if call.generated else "")
    content = {
        "argv": call.argv,
        "environ": call.environ,
        "passed_on": {key: host.environ[key] for key in _PASSED_ON if host.environ.get(key)},
        "script": script,
        "script_digest": _script_digest(host, script),
    }
    return Input(name, [(CALL, json.dumps(content).encode())])


class SavedCall:
    def __init__(self, given: Input) -> None:
        content: dict[str, Any] = json.loads(given.files[0][1])
        self._content = content
        self.name = given.name
        self.call = Call(content["argv"], content["environ"], given.name)
        refuse_fatal(self.call.problems)
        self.passed_on: dict[str, str] = content["passed_on"]
        self.script: str = content["script"]
        self.script_digest: str = content["script_digest"]

    def with_passed_on(self, variables: dict[str, str]) -> Input:
        content = {**self._content, "passed_on": variables}
        return Input(self.name, [(CALL, json.dumps(content).encode())])

    def says_the_same(self, other: SavedCall) -> bool:
        return (self.call.argv, self.call.environ) == (other.call.argv, other.call.environ)


def is_call_name(name: str) -> bool:
    return name.partition(":")[0] == CALLS


def corrects(given: str, refused: str) -> bool:
    """Whether an accepted call takes the place of a refused one, both by their names."""
    script, refused_script = (name.replace(_GENERATED, "") for name in (given, refused))
    same_kind = given.endswith(_GENERATED) == refused.endswith(_GENERATED)
    return same_kind if CALLS in (script, refused_script) else script == refused_script


def save(host: Host, saved: SavedInputs, given: Input) -> list[str]:
    """Adds the call and drops those that it replaces. Returns notices."""
    new = SavedCall(given)
    earlier = []
    for old in [SavedCall(each) for each in saved.all() if each.is_call]:
        if new.script and _has_left_user_data(host, old):
            saved.forget(old.name)
        else:
            earlier.append(old)
    notices = []
    strangers = [old for old in earlier if old.call.name != new.call.name]
    if strangers:
        _refuse_another_cluster(host, strangers, new)
        notices.append(
            f"{new.name} names the cluster {new.call.name!r}, so the saved calls for "
            f"{strangers[0].call.name!r} are dropped"
        )
    else:
        for old in earlier:
            if new.says_the_same(old) and (old.name == new.name or not new.script):
                # The call may be repeated in order to correct its proxy.
                if new.passed_on:
                    saved.put(old.with_passed_on(new.passed_on))
                return []
    for old in earlier:
        if old.name != new.name and (strangers or _replaces(host, new, old)):
            saved.forget(old.name)
    saved.put(given)
    # The later script wins, whichever call was saved first.
    for old in earlier:
        if old.name in saved.names and "" < new.script < old.script:
            saved.move_last(old.name)
    return notices


def _replaces(host: Host, new: SavedCall, old: SavedCall) -> bool:
    if not new.script or not old.script:
        return new.call.generated == old.call.generated
    # A script's only call may have gained or lost the labels that mark a generated one.
    return new.script == old.script and _count_calls(script_text(host, new.script) or "") == 1


def _count_calls(text: str) -> int:
    lines = (line.strip() for line in text.splitlines())
    return sum(
        "bootstrap.sh" in line or "nodeprep bootstrap" in line
        for line in lines
        if not line.startswith(("#", "sed "))
    )


def _has_left_user_data(host: Host, old: SavedCall) -> bool:
    if not old.script:
        return False
    text = script_text(host, old.script)
    if text is None:
        return True
    return not mentions_hand_off(text) and _script_digest(host, old.script) != old.script_digest


def _script_digest(host: Host, script: str) -> str:
    text = script_text(host, script) if script else None
    return digest(text.encode(errors="replace")) if text else ""


def _refuse_another_cluster(host: Host, strangers: list[SavedCall], new: SavedCall) -> None:
    for old in strangers:
        # cloud-init runs scripts in name order, so this one has already had its turn.
        if "" < old.script < new.script:
            raise InputError(
                f"this names the cluster {new.call.name!r}, but {old.name} of the same user-data "
                f"names {old.call.name!r}; a node joins one cluster, so correct one of them",
                Where(new.name),
            )
    if image.pods_are_running(host.files):
        raise InputError(
            f"this names the cluster {new.call.name!r}, but the node runs pods of "
            f"{strangers[0].call.name!r}; to move it, drain it, run `nodeprep forget {CALLS}` "
            "and call again",
            Where(new.name),
        )
