"""The one merge of calls and NodeConfigs into the request that a node joins with.

Later sources win, with one exception: a call that EKS or Karpenter generated wins on labels and
taints, because its owner schedules by them, and loses on everything else.
"""

from __future__ import annotations

from typing import Any, Iterable, Mapping, Sequence, Union

from nodeprep.cluster import kubelet
from nodeprep.cluster.calls import FLAG_OF, Call
from nodeprep.cluster.labels import Taint, label_problem
from nodeprep.cluster.nodeconfig import NodeConfig, cidr_options
from nodeprep.cluster.tables import Table, leaves, lookup, merged
from nodeprep.config.errors import InputError, Where

Source = Union[Call, NodeConfig]

_HIDDEN = "(not shown)"
_HIDDEN_SETTINGS = (
    "--b64-cluster-ca",
    "--docker-config-json",
    "kubelet --manifest-url",
    "kubelet.config.staticPodURL",
    "instance.environment",
    "containerd.",
    "cluster.certificateAuthority",
)


class Winner:
    """A setting's value, who gave it, and the `(value, source)` pairs that it overrides."""

    def __init__(self, setting: str, value: str, source: str) -> None:
        self.setting = setting
        self.value = value
        self.source = source
        self.overridden: list[tuple[str, str]] = []

    def __str__(self) -> str:
        losers = "".join(f", over {value} from {source}" for value, source in self.overridden)
        return f"{self.setting}: {self.value} from {self.source}{losers}"


class Request:
    """`options` are bootstrap.sh's, by variable. `spec` is the NodeConfig that they can't say."""

    def __init__(self, sources: Sequence[Source]) -> None:
        self.sources = list(sources)
        self.name = ""
        self.options: dict[str, str] = {}
        self.flags: dict[str, str | None] = {}
        self.labels: dict[str, str] = {}
        self.spec: Table = {}
        self.containerd_fragments: list[tuple[str, str]] = []
        self.winners: dict[str, Winner] = {}
        self.notices = [str(p) for source in sources for p in source.problems if not p.fatal]
        self._taints: dict[str, Taint] = {}
        self._values: dict[str, Any] = {}

    @property
    def calls(self) -> list[Call]:
        return [source for source in self.sources if isinstance(source, Call)]

    @property
    def endpoint(self) -> str:
        return self.options.get("APISERVER_ENDPOINT", "")

    @property
    def certificate_authority(self) -> str:
        return self.options.get("B64_CLUSTER_CA", "")

    @property
    def service_cidr(self) -> str:
        ipv6 = self.options.get("SERVICE_IPV6_CIDR", "")
        if ipv6 or self.options.get("IP_FAMILY") == "ipv6":
            return ipv6
        return self.options.get("SERVICE_IPV4_CIDR", "")

    @property
    def local_disks(self) -> str:
        strategy = self.options.get("LOCAL_DISKS", "")
        return "" if strategy == "none" else strategy

    @property
    def kubelet_config(self) -> Table:
        """kubelet's config keys, but for `clusterDNS` and `registerWithTaints`."""
        return lookup(self.spec, "kubelet", "config") or {}

    @property
    def dns_ips(self) -> list[str]:
        addresses = self.flags.get("cluster-dns") or self.options.get("DNS_CLUSTER_IP")
        return addresses.split(",") if addresses else []

    @property
    def max_pods(self) -> int | None:
        flag = self.flags.get("max-pods") or ""
        return int(flag) if flag.isdecimal() else self.kubelet_config.get("maxPods")

    @property
    def taints(self) -> list[Taint]:
        return sorted(self._taints.values(), key=str)

    def kubelet_words(self) -> list[str]:
        """kubelet's extra arguments, with one flag for all labels and one for all taints."""
        return kubelet.render_flags(self.flags, self.labels, self.taints)

    def add_labels(self, labels: Mapping[str, str], source: str) -> None:
        """Add a NodePrep's labels. They yield only to those of a generated call."""
        for key, value in labels.items():
            problem = label_problem(key, value)
            if problem:
                raise InputError(problem, Where(source))
            self._set_label(key, value, source)
        for call in _generated(self.sources):
            for key in labels.keys() & call.kubelet.labels.keys():
                self._set_label(key, call.kubelet.labels[key], call.source)

    def set_options(self, options: Mapping[str, str], source: str) -> None:
        """Set options, by variable, such as those that a lookup found."""
        for variable, value in options.items():
            self.options[variable] = value
            self._record(FLAG_OF.get(variable, variable), value, source)
        if options.get("IP_FAMILY") == "ipv4":
            self.options.pop("SERVICE_IPV6_CIDR", None)
            self.winners.pop("--service-ipv6-cidr", None)
        elif "SERVICE_IPV6_CIDR" in options and self.options.get("IP_FAMILY") == "ipv4":
            self.set_options({"IP_FAMILY": "ipv6"}, source)

    def set_service_cidr(self, cidr: str, source: str) -> None:
        self.set_options(cidr_options(cidr), source)

    def missing(self) -> list[str]:
        """The fields that nodeadm requires and no source gave."""
        required = {
            "name": self.name,
            "apiServerEndpoint": self.endpoint,
            "certificateAuthority": self.certificate_authority,
            "cidr": self.service_cidr,
        }
        if self.options.get("ENABLE_LOCAL_OUTPOST") == "true":
            required["id"] = self.options.get("CLUSTER_ID", "")
        return [f"spec.cluster.{field}" for field, value in required.items() if not value]

    def conflicts(self) -> list[str]:
        """A line for each setting on which the sources disagree."""
        return [str(winner) for winner in self.winners.values() if winner.overridden]

    def secrets(self) -> list[str]:
        """The text in any source that must not be shown, overridden values included."""
        from nodeprep.cluster.secrets import secrets_of

        return sorted({secret for source in self.sources for secret in secrets_of(source)})

    def _record(self, setting: str, value: Any, source: str) -> None:
        text = shown(setting, value)
        winner, earlier = Winner(setting, text, source), self.winners.get(setting)
        if earlier:
            winner.overridden = [loser for loser in earlier.overridden if loser != (text, source)]
            if self._values[setting] != value:
                winner.overridden.append((earlier.value, earlier.source))
        self.winners[setting] = winner
        self._values[setting] = value

    def _set_label(self, key: str, value: str, source: str) -> None:
        self.labels[key] = value
        self._record(f"label {key}", value, source)

    def _add_identity(self, source: Source) -> None:
        for key, value in source.kubelet.labels.items():
            self._set_label(key, value, source.source)
        for identity, taint in source.kubelet.taints.items():
            self._taints[identity] = taint
            self._record(f"taint {identity}", taint.value, source.source)

    def _add_settings(self, source: Source) -> None:
        if source.name:
            self.name = source.name
            self._record("cluster", source.name, source.source)
        self.set_options(source.options, source.source)
        for name, value in source.kubelet.flags.items():
            if name in kubelet.MAP_FLAGS and value:
                entries = kubelet.split_map(name, value)
                for key, entry in entries.items():
                    self._record(f"kubelet --{name} {key}", entry, source.source)
                earlier = kubelet.split_map(name, self.flags.get(name) or "")
                self.flags[name] = kubelet.join_map({**earlier, **entries})
            else:
                self.flags[name] = value
                self._record(f"kubelet --{name}", "true" if value is None else value, source.source)
        if isinstance(source, NodeConfig):
            self.spec = merged(self.spec, source.rest)
            for path, value in leaves(source.rest):
                self._record(".".join(path), value, source.source)
            if source.containerd_config:
                self.containerd_fragments.append((source.containerd_config, source.source))

    def _settle_flags_against_config(self, ranked: Sequence[Source]) -> None:
        """A flag beats the config file, unless it is a call's and the key's source outranks it."""
        for name in list(self.flags):
            key = kubelet.config_key(name, self.kubelet_config)
            other = "--dns-cluster-ip" if name == "cluster-dns" else f"kubelet.config.{key}"
            flag, config = self.winners.get(f"kubelet --{name}"), self.winners.get(other)
            if not flag or not config:
                continue
            giver = max(i for i, source in enumerate(ranked) if name in source.kubelet.flags)
            rivals = [source.source for source in ranked[giver + 1 :]]
            if isinstance(ranked[giver], Call) and config.source in rivals:
                del self.flags[name]
                winner, loser = config, flag
            else:
                winner, loser = flag, config
            del self.winners[loser.setting]
            pairs = [*loser.overridden, (loser.value, loser.source)]
            winner.overridden += [pair for pair in pairs if pair[0] != winner.value]


def _generated(sources: Iterable[Source]) -> list[Source]:
    """The generated call, if any. It is appended last, so an earlier one only copies its labels."""
    calls: list[Source] = [each for each in sources if isinstance(each, Call) and each.generated]
    return calls[-1:]


def shown(setting: str, value: Any) -> str:
    """A setting's value on one line, unless it is bulky or may be secret."""
    text = str(value).lower() if isinstance(value, bool) else str(value)
    if setting.startswith(_HIDDEN_SETTINGS) or ("@" in text and "://" in text):
        return _HIDDEN
    return text if text and text.isprintable() else repr(text)


def _refuse_two_clusters(sources: Iterable[Source]) -> None:
    named = [source for source in sources if source.name]
    for source in named[1:]:
        if source.name != named[0].name:
            raise InputError(
                f"this names the cluster {source.name!r}, but {named[0].source} names "
                f"{named[0].name!r}; a node joins one cluster, so correct or remove one of them",
                Where(source.source),
            )


def merge(sources: Sequence[Source]) -> Request:
    """The request that the sources make together. With no cluster name it may be partial."""
    _refuse_two_clusters(sources)
    request = Request(sources)
    generated = _generated(sources)
    others = [source for source in sources if source not in generated]
    for source in generated + others:
        request._add_settings(source)
    request._settle_flags_against_config(generated + others)
    for source in others + generated:
        request._add_identity(source)
    return request
