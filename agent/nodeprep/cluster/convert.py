"""A request in each joiner's own form, with a list of what that form cannot say."""

from __future__ import annotations

from typing import Container

from nodeprep.cluster.calls import FLAG_OF, VARIABLES
from nodeprep.cluster.checks import ip_family
from nodeprep.cluster.kubelet import render_flags
from nodeprep.cluster.nodeconfig import API_VERSION, OPTION_FIELDS, STRATEGIES
from nodeprep.cluster.quoting import is_plain_extra_args, quote_word, write_extra_args
from nodeprep.cluster.request import Request
from nodeprep.cluster.tables import Table, leaves, merged, put, take

_SANDBOX_IMAGE = "nodeadm images hold their pause image; set another in spec.containerd.config"
_ONLY_CONTAINERD = "containerd is the only runtime; configure it in spec.containerd.config"
# For each option that NodeConfig lacks: the values that need no counterpart, and the advice.
_NOT_IN_NODECONFIG = {
    "CONTAINER_RUNTIME": (("containerd",), _ONLY_CONTAINERD),
    "DOCKER_CONFIG_JSON": ((), _ONLY_CONTAINERD),
    "ENABLE_DOCKER_BRIDGE": (("false",), _ONLY_CONTAINERD),
    "CONTAINERD_CONFIG_FILE": ((), "put the keys that you change in spec.containerd.config"),
    "API_RETRY_ATTEMPTS": ((), "nodeadm retries by itself; drop it"),
    "MOUNT_BPF_FS": (("true",), "systemd mounts /sys/fs/bpf on these images; drop it"),
    "PAUSE_CONTAINER_ACCOUNT": ((), _SANDBOX_IMAGE),
    "PAUSE_CONTAINER_VERSION": ((), _SANDBOX_IMAGE),
    "PAUSE_CONTAINER_IMAGE": ((), _SANDBOX_IMAGE),
}
_NOT_IN_BOOTSTRAP = {
    "kubelet.maxPodsExpression": "give a number in spec.kubelet.config.maxPods",
    "containerd.baseRuntimeSpec": "write the file, and name it as base_runtime_spec for containerd",
    "instance.localStorage.mountPath": "use storage.instanceStore in a NodePrep",
    "instance.localStorage.disabledMounts": "use storage.instanceStore in a NodePrep",
    "instance.environment": "use proxy, or a unit's drop-in, in a NodePrep",
    "instance.network": "set the resolver in the VPC's DHCP options, or with files in a NodePrep",
    "featureGates": "these switch features of nodeadm, which the image lacks",
}
# EKS takes a service range of /12 to /24, or a /108, and puts DNS at its tenth address.
_DNS_SUFFIXES = {"ipv4": (".10", ".0/24"), "ipv6": ("::a", "::/108")}


class Gap:
    """A setting that the other form has no counterpart for, and what to use instead."""

    def __init__(self, setting: str, advice: str, source: str) -> None:
        self.setting = setting
        self.advice = advice
        self.source = source

    def __str__(self) -> str:
        return f"{self.source}: {self.setting} has no counterpart and is left out; {self.advice}"


class BootstrapArguments:
    """How to call the script. It has no way to take `kubelet_config` or containerd fragments."""

    def __init__(self, name: str) -> None:
        self.argv = [name]
        self.environ: dict[str, str] = {}
        self.kubelet_config: Table = {}
        self.gaps: list[Gap] = []


def to_bootstrap(request: Request, flags: Container[str] | None = None) -> BootstrapArguments:
    """The call that holds what the sources gave and nothing more.

    `flags` are those that the script understands, where that is known.
    """
    result = BootstrapArguments(request.name)
    spec = merged(request.spec)
    result.kubelet_config = take(spec, "kubelet", "config") or {}
    # The script overwrites maxPods in the config file, so only a flag holds.
    max_pods = result.kubelet_config.pop("maxPods", None)
    extra = {} if max_pods is None else {"max-pods": str(max_pods)}
    words = render_flags({**extra, **request.flags}, request.labels, request.taints)
    options = {**request.options, "KUBELET_EXTRA_ARGS": _extra_args(request, words)}
    if options.get("IP_FAMILY") == "ipv4" and not any(
        "IP_FAMILY" in call.options for call in request.calls
    ):
        del options["IP_FAMILY"]  # the default, which a NodeConfig's range merely implied
    for variable in filter(options.get, VARIABLES):
        flag = FLAG_OF.get(variable, "")
        # Scripts read SERVICE_IPV4_CIDR for years before they had a flag for it.
        understood = variable != "SERVICE_IPV4_CIDR" if flags is None else flag in flags
        if flag and understood:
            result.argv += [flag, options[variable]]
        elif variable in ("SERVICE_IPV4_CIDR", "PAUSE_CONTAINER_IMAGE"):
            result.environ[variable] = options[variable]
        else:
            result.gaps.append(_gap(request, flag, "this image's bootstrap.sh is too old for it"))
    for field, advice in _NOT_IN_BOOTSTRAP.items():
        if take(spec, *field.split(".")):
            result.gaps.append(_gap(request, field, advice))
    for path, _ in leaves(spec):
        result.gaps.append(_gap(request, ".".join(path), "only nodeadm could know this field"))
    return result


def _extra_args(request: Request, words: list[str]) -> str:
    """A call's own text where that says it all, so that a stock node's files stay as they are."""
    for text, args in sorted(
        ((call.extra_args, call.kubelet) for call in request.calls), key=lambda pair: pair[0]
    ):
        same = render_flags(args.flags, args.labels, args.taints.values()) == words
        if same and not args.repaired and is_plain_extra_args(text):
            return text
    return write_extra_args(words)


def to_nodeconfig(
    request: Request, containerd_version: int | None = None
) -> tuple[Table, list[Gap]]:
    """One whole NodeConfig document. See `Request.missing` for what nodeadm would still need."""
    options = request.options
    spec: Table = {"cluster": {"name": request.name}} if request.name else {}
    for variable, path in OPTION_FIELDS.items():
        if variable in options:
            put(spec, path, options[variable])
    if request.service_cidr:
        put(spec, ("cluster", "cidr"), request.service_cidr)
    if options.get("ENABLE_LOCAL_OUTPOST") == "true":
        put(spec, ("cluster", "enableOutpost"), True)
    if "reserved-cpus" in request.flags and any(
        "reserved-cpus" in call.kubelet.flags for call in request.calls
    ):
        # kubelet refuses --reserved-cpus beside these; bootstrap.sh leaves them out by itself.
        put(spec, ("kubelet", "config"), {"kubeReservedCgroup": "", "systemReservedCgroup": ""})
    spec = merged(spec, request.spec)
    if "DNS_CLUSTER_IP" in options:
        put(spec, ("kubelet", "config", "clusterDNS"), options["DNS_CLUSTER_IP"].split(","))
    words = request.kubelet_words()
    if words:
        put(spec, ("kubelet", "flags"), [quote_word(word) for word in words])
    if request.local_disks in STRATEGIES:
        put(spec, ("instance", "localStorage", "strategy"), STRATEGIES[request.local_disks])
    if request.containerd_fragments:
        put(spec, ("containerd", "config"), _containerd_text(request, containerd_version))
    document = {"apiVersion": API_VERSION, "kind": "NodeConfig", "spec": spec}
    return document, _nodeconfig_gaps(request)


def _containerd_text(request: Request, version: int | None) -> str:
    if len(request.containerd_fragments) == 1 and version is None:
        return request.containerd_fragments[0][0]
    from nodeprep.cluster.containerd import dump_toml, merge_fragments

    return dump_toml(merge_fragments(request.containerd_fragments, version)[0])


def _nodeconfig_gaps(request: Request) -> list[Gap]:
    gaps = [
        _gap(request, FLAG_OF.get(variable, variable), advice)
        for variable, (harmless, advice) in _NOT_IN_NODECONFIG.items()
        if variable in request.options and request.options[variable] not in harmless
    ]
    if request.options.get("USE_MAX_PODS", "true") != "true" and request.max_pods is None:
        advice = "nodeadm always sets a limit; for kubelet's own, set kubelet.config.maxPods: 110"
        gaps.append(_gap(request, "--use-max-pods", advice))
    return gaps


def _gap(request: Request, setting: str, advice: str) -> Gap:
    sources = (
        winner.source
        for name, winner in request.winners.items()
        if name == setting or name.startswith(setting + ".")
    )
    shown = setting if setting.startswith("-") or setting in VARIABLES else f"spec.{setting}"
    return Gap(shown, advice, next(sources, "the request"))


def cidr_from_dns(request: Request) -> tuple[str, str] | None:
    """A service range that stands in for the real one, and a sentence that says so.

    nodeadm uses the range only for the IP family and the DNS address. The narrowest range that
    gives the call's own address keeps both, and claims no more than the address shows.
    """
    wanted = request.options.get("IP_FAMILY")
    for address in request.dns_ips:
        family = ip_family(address)
        if not family or wanted not in (None, family):
            continue
        suffix, replacement = _DNS_SUFFIXES[family]
        # Any other address, such as a node-local cache's, says nothing about the range.
        if address.lower().endswith(suffix) and not address.startswith("169.254."):
            cidr = address[: -len(suffix)] + replacement
            return cidr, (
                f"no service range is given, so {cidr} is worked out from the DNS address "
                f"{address}; the cluster's range may be wider, which nodeadm does not need to know"
            )
    return None
