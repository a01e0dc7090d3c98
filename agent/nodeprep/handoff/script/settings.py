"""What bootstrap.sh has no flag for: keys of kubelet's and containerd's configuration.

They are merged into the script's own results, so every other value stays as the image has it.
"""

from __future__ import annotations

from nodeprep.cluster import containerd
from nodeprep.cluster.tables import Table, lookup, merged, put
from nodeprep.config.errors import InputError, StepError, Where
from nodeprep.handoff.script import paths
from nodeprep.handoff.script.drift import as_jq_writes, json_object
from nodeprep.handoff.script.invocation import Invocation
from nodeprep.handoff.script.paths import Contents


def applied(contents: Contents, call: Invocation) -> tuple[Contents, list[str]]:
    """The files with the settings in them, and notices. A file that has them already is kept."""
    result, notices = dict(contents), []
    if call.kubelet_config:
        config = json_object(contents[paths.KUBELET_CONFIG])
        if config is None:
            raise StepError(f"can't set kubelet.config: {paths.KUBELET_CONFIG} is no JSON object")
        if merged(config, call.kubelet_config) != config:
            result[paths.KUBELET_CONFIG] = as_jq_writes(merged(config, call.kubelet_config))
    if call.sets_containerd and paths.uses_docker(contents):
        notices.append("kubelet uses dockerd here, which reads no containerd or registry setting")
    elif call.sets_containerd:
        stock = _parse(contents[paths.CONTAINERD_CONFIG] or "version = 2")
        wanted, notices = _containerd_config(stock, call)
        if wanted != stock:
            result[paths.CONTAINERD_CONFIG] = containerd.dump_toml(wanted)
    return result, notices


def containerd_holds(text: str, call: Invocation) -> bool:
    """Whether the text is a config at all, and has the request's keys."""
    try:
        config = _parse(text)
        return _containerd_config(config, call)[0] == config
    except StepError:
        return False


def _parse(text: str) -> Table:
    try:
        return containerd.parse_toml(text, Where(paths.CONTAINERD_CONFIG))
    except InputError as error:
        raise StepError(str(error)) from None


def _containerd_config(stock: Table, call: Invocation) -> tuple[Table, list[str]]:
    version = containerd.config_version(stock)
    fragment, notices = containerd.merge_fragments(call.containerd_fragments, version)
    config = merged(stock, fragment)
    if call.registry_directory:
        registry = ("plugins", containerd.IMAGES if version == 3 else containerd.CRI, "registry")
        clash = containerd.clashing_registry_table(lookup(config, *registry) or {})
        if clash:
            raise StepError(
                f"containerd's config has a registry.{clash} table, and containerd refuses that "
                "beside hosts.toml files; move what it holds into the NodePrep's registries"
            )
        put(config, (*registry, "config_path"), call.registry_directory)
    return config, notices
