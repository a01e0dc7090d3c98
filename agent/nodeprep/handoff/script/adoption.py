"""Works out the originals on a node where bootstrap.sh ran before nodeprep could keep them."""

from __future__ import annotations

import re

from nodeprep.handoff.script import paths
from nodeprep.handoff.script.drift import as_jq_writes, json_object
from nodeprep.handoff.script.paths import Contents

_NEXT_ITEM = r"""["']?[\s,]+(?:-\s+)?["']?)([^\s"',\]]+)"""
_FILLED_IN = {
    "MASTER_ENDPOINT": r"""(\bserver:\s*["']?)([^\s"',}]+)""",
    "CLUSTER_NAME": r"""((?<![\w-])(?:-i|--cluster-id|--cluster-name)""" + _NEXT_ITEM,
    "AWS_REGION": r"(--region" + _NEXT_ITEM,
}
# The script sets these whatever the request says, so a differing value is the user's.
_TUNED_KEYS = ("maxPods", "kubeReserved", "evictionHard")
# It sets these only for some requests.
_OPTIONAL_KEYS = ("maxPods", "systemReservedCgroup", "kubeReservedCgroup")


def has_run(found: Contents) -> bool:
    return found[paths.CA] is not None and "MASTER_ENDPOINT" not in _kubeconfig(found)


def filled_in(found: Contents, placeholder: str) -> str:
    match = re.search(_FILLED_IN[placeholder], _kubeconfig(found))
    return match.group(2) if match else ""


def with_sources(found: Contents) -> Contents:
    """Takes a source that is gone from where it was moved to."""
    contents = dict(found)
    for source, place in paths.SOURCES.items():
        # The image's own kubelet.service and config.toml are dockerd's.
        installed = place == paths.IPTABLES_UNIT or not paths.uses_docker(found)
        if contents[source] is None and installed:
            contents[source] = found[place]
    return contents


def originals(found: Contents) -> Contents:
    before = with_sources(found)
    kubeconfig = _kubeconfig(found)
    for placeholder, pattern in _FILLED_IN.items():
        kubeconfig = re.sub(pattern, rf"\g<1>{placeholder}", kubeconfig)
    before[paths.KUBECONFIG] = kubeconfig or None
    before[paths.TEMPLATE] = _with_placeholder(before[paths.TEMPLATE], found[paths.KUBELET_ARGS])
    config = json_object(found[paths.KUBELET_CONFIG])
    if config is not None:
        kept = {key: value for key, value in config.items() if key not in _OPTIONAL_KEYS}
        before[paths.KUBELET_CONFIG] = as_jq_writes(kept)
    gone = [paths.CA, paths.OUTPOST_KUBECONFIG, paths.KUBELET_ARGS, paths.EXTRA_ARGS]
    if not paths.uses_docker(found):
        gone += [paths.CONTAINERD_CONFIG, paths.SANDBOX_UNIT]
    return {**before, **dict.fromkeys(gone)}


def produced(found: Contents) -> Contents:
    """What the script is taken to have left. Where `found` differs, a user has edited."""
    contents = dict(found)
    if not paths.uses_docker(found):
        for source, place in paths.SOURCES.items():
            copy = found[source]
            if copy and "SANDBOX_IMAGE" not in copy and place != paths.IPTABLES_UNIT:
                contents[place] = copy if found[place] else None
    return contents


def with_tuning(text: str | None, found: Contents) -> str | None:
    """Keeps the limits that the running kubelet was given."""
    config, running = json_object(text), json_object(found[paths.KUBELET_CONFIG])
    if config is None or running is None:
        return text
    return as_jq_writes({**config, **{key: running[key] for key in _TUNED_KEYS if key in running}})


def added_hosts(found: Contents, hosts: list[str]) -> list[str]:
    """On an Outpost, the lines that name the API server."""
    name = filled_in(found, "MASTER_ENDPOINT").partition("//")[2].partition(":")[0].rstrip("/")
    on_outpost = found[paths.OUTPOST_KUBECONFIG] is not None
    return [line for line in hosts if on_outpost and name in line.split()]


def _kubeconfig(found: Contents) -> str:
    return found[paths.OUTPOST_KUBECONFIG] or found[paths.KUBECONFIG] or ""


def _with_placeholder(template: str | None, kubelet_args: str | None) -> str | None:
    if template is None:
        return None
    pause = re.search(r"--pod-infra-container-image=([^\s']+)", kubelet_args or "")
    pattern = r"[\w.-]+/eks/pause:[\w.-]+" + (f"|{re.escape(pause.group(1))}" if pause else "")
    return re.sub(pattern, "SANDBOX_IMAGE", template)
