"""What user-data asks of the join: its calls and NodeConfigs, less what only the node knows."""

from __future__ import annotations

import re
from functools import reduce
from typing import Any

from nodeprep.cluster.calls import FLAGS, Call
from nodeprep.cluster.kubelet import split_flag
from nodeprep.cluster.nodeconfig import NodeConfig
from nodeprep.cluster.quoting import quote_word, read_extra_args, split_words, write_extra_args
from nodeprep.cluster.request import Request, Source, merge
from nodeprep.config.errors import Where
from nodeprep.config.nodes import Node
from nodeprep.userdata.boot import Boot, Placed
from nodeprep.userdata.parts import Part
from nodeprep.userdata.shell.trace import Command
from nodeprep.userdata.shell.values import UNKNOWN, blur, blur_words

_CLUSTER_KEYS = ("name", "endpoint", "certificate_authority", "service_cidr")
_KUBELET_KEYS = ("labels", "taints", "max_pods", "dns_ips")
KEYS = (*_CLUSTER_KEYS, "dns_ips", "max_pods", "labels", "taints", "local_disks")

# The key of the summary that each option, kubelet flag and NodeConfig field decides.
_KEY_OF = {
    "APISERVER_ENDPOINT": "endpoint",
    "B64_CLUSTER_CA": "certificate_authority",
    "SERVICE_IPV4_CIDR": "service_cidr",
    "SERVICE_IPV6_CIDR": "service_cidr",
    "DNS_CLUSTER_IP": "dns_ips",
    "LOCAL_DISKS": "local_disks",
    "node-labels": "labels",
    "register-with-taints": "taints",
    "max-pods": "max_pods",
    "cluster-dns": "dns_ips",
    "spec.cluster.name": "name",
    "spec.cluster.apiServerEndpoint": "endpoint",
    "spec.cluster.certificateAuthority": "certificate_authority",
    "spec.cluster.cidr": "service_cidr",
    "spec.kubelet.config.clusterDNS": "dns_ips",
    "spec.kubelet.config.maxPods": "max_pods",
    "spec.kubelet.config.registerWithTaints": "taints",
    "spec.instance.localStorage.strategy": "local_disks",
}
# Stands in for a cluster name that only the node knows, so that the call is otherwise checked.
_SOME_NAME = "unresolved"


class Join:
    """One call or NodeConfig. `source` holds what is known of it, and `unknown` names the rest."""

    source: Source

    def __init__(self, part: Part, where: Where) -> None:
        self.part = part
        self.where = where
        self.command: Command | None = None
        self.placed: Placed | None = None
        self.unknown: list[str] = []
        self.unresolved: set[str] = set()
        # Unresolved only where nothing else sets them.
        self.possible: set[str] = set()

    def _lacks(self, setting: str, key: str) -> None:
        if setting not in self.unknown:
            self.unknown.append(setting)
        if key in _KEY_OF or key in KEYS:
            self.unresolved.add(_KEY_OF.get(key, key))

    def _known_kubelet_words(self, words: list[str]) -> list[str]:
        known: list[str] = []
        for word in words:
            if UNKNOWN not in word:
                known.append(word)
                continue
            name, value = split_flag(word)
            if not name and known and split_flag(known[-1])[0] and "=" not in known[-1]:
                name, value = split_flag(known.pop())[0], word
            if not name:
                self._lacks("kubelet's arguments", "")
                self.unresolved.update(("labels", "taints", "max_pods"))
                self.possible.add("dns_ips")
                continue
            self._lacks(f"kubelet's --{name}", name)
            items = [item for item in (value or "").split(",") if UNKNOWN not in item]
            if items and name in ("node-labels", "register-with-taints"):
                known.append(f"--{name}=" + ",".join(items))
        return known

    def read_call(self, arguments: list[str], environ: dict[str, str]) -> None:
        options = {name: self._known_value(name, value) for name, value in environ.items()}
        # A flag beats its variable, so the variable's being unknown is of no account then.
        for flag in FLAGS.keys() & set(arguments):
            self._forget(flag)
        known: list[str] = []
        positional = []
        words = iter(arguments)
        for word in words:
            value = next(words, None) if word in FLAGS else None
            if value is not None:
                known += [word, self._known_value(FLAGS[word], value)]
            elif word in FLAGS:
                known.append(word)
            else:
                positional.append(word)
        self.source = Call([*self._known_positional(positional), *known], options, str(self.where))
        if "name" in self.unresolved:
            self.source.name = ""

    def _forget(self, flag: str) -> None:
        if flag in self.unknown:
            self.unknown.remove(flag)
            self.unresolved.discard(_KEY_OF.get(FLAGS[flag], ""))

    def _known_value(self, variable: str, value: str) -> str:
        if UNKNOWN not in value:
            return value
        if variable == "KUBELET_EXTRA_ARGS":
            return write_extra_args(self._known_kubelet_words(read_extra_args(value)))
        flag = next((flag for flag in FLAGS if FLAGS[flag] == variable), variable)
        self._lacks(flag, variable)
        return ""

    def _known_positional(self, words: list[str]) -> list[str]:
        plain = [word for word in words if UNKNOWN not in word]
        if words and UNKNOWN in words[0] and words[0][0] != "-":
            if words[0] == UNKNOWN and plain and plain[0][:1] != "-":
                words = [plain[0], *(word for word in words if word is not plain[0])]
            else:
                self._lacks("the cluster's name", "name")
                words = [_SOME_NAME, *words[1:]]
        known = []
        for previous, word in zip(["", *words], words):
            if UNKNOWN not in word or word[0] == "-" or previous[:1] == "-":
                known.append(word.replace(UNKNOWN, "..."))
            else:
                self._lacks("further arguments", "")
                self.possible.update(KEYS)
        return known

    def read_nodeconfig(self, root: Node, *, is_written: bool) -> None:
        known = self._known_node(root, "") if is_written or _has_placeholder(root) else root
        self.source = NodeConfig(known or root)

    def _known_node(self, node: Node, path: str) -> Node | None:
        """The node without the values that a variable or a template's placeholder gives."""
        if path == "spec.kubelet.flags" and isinstance(node.value, list):
            entries = []
            for entry in node.value:
                text = _marked(entry.text)
                if UNKNOWN in text:
                    words = self._known_kubelet_words(split_words(text))
                    entry = Node.of(" ".join(map(quote_word, words)), entry.where)
                entries.append(entry)
            return Node(entries, node.where)
        if isinstance(node.value, dict):
            children = (
                (key, self._known_node(child, f"{path}.{key}".lstrip(".")))
                for key, child in node.value.items()
            )
            return Node({key: child for key, child in children if child}, node.where)
        decides = [field for field in _KEY_OF if (field + ".").startswith(path + ".")]
        if any(UNKNOWN in text or (decides and UNKNOWN in _marked(text)) for text in _texts(node)):
            for field in decides or [""]:
                self._lacks(path.replace(UNKNOWN, "..."), field)
            if "spec.kubelet.flags.".startswith(path + "."):
                self.unresolved.update(_KUBELET_KEYS)
            return None
        return node


def _texts(node: Node) -> list[str]:
    if isinstance(node.value, (dict, list)):
        children = node.value.values() if isinstance(node.value, dict) else node.value
        return [text for child in children for text in _texts(child)]
    return [node.text]


def _has_placeholder(root: Node) -> bool:
    return any("${" in text or UNKNOWN in text for text in _texts(root))


def _marked(text: str) -> str:
    """With Terraform's and CloudFormation's `${name}` as unknown text."""
    return re.sub(r"\$\{[A-Za-z_][^{}\n]{0,200}\}", UNKNOWN, text) if "${" in text else text


def joins_of(boot: Boot) -> list[Join]:
    """Every call and NodeConfig, in the order of their parts. Exclusive calls become one."""
    joins = []
    for placed in boot.nodeconfigs:
        join = Join(placed.part, placed.document.root.where)
        join.placed = placed
        join.read_nodeconfig(placed.document.root, is_written=placed.script is not None)
        if placed.script and placed.script.edited:
            join.unknown.append("the file, which the script edits")
            join.possible.update(KEYS)
        joins.append(join)
    for group in alternatives(boot.calls):
        join = Join(group[0].trail[0][0].part, group[0].where)
        join.command = group[0]
        join.read_call(reduce(blur_words, [call.call or [] for call in group]), _environ(group))
        joins.append(join)
    # nodeadm reads a written file after the user-data, wherever its part stands.
    return sorted(joins, key=lambda j: (bool(j.placed and j.placed.script), j.part.number))


def _environ(calls: list[Command]) -> dict[str, str]:
    """The variables of calls of which only one runs. Where they differ, they are unknown."""
    environ = dict(calls[0].environ)
    for call in calls[1:]:
        for name in sorted({*environ, *call.environ}):
            environ[name] = str(blur(environ.get(name), call.environ.get(name)))
    return environ


def alternatives(calls: list[Command]) -> list[list[Command]]:
    """The calls, with those grouped of which only one can run."""
    groups: list[list[Command]] = []
    for call in calls:
        if groups and all(call.excludes(other) for other in groups[-1]):
            groups[-1].append(call)
        else:
            groups.append([call])
    return groups


def effective(joins: list[Join]) -> list[Join]:
    """Less the calls that a later one of the same kind, in the same script, replaces."""
    latest = {_identity(join): join for join in joins}
    return [join for join in joins if latest[_identity(join)] is join]


def _identity(join: Join) -> Any:
    if join.command and isinstance(join.source, Call):
        return join.command.trail[0][0], join.source.generated
    return join


class Summary:
    """The merged request of a user-data file, and which of its keys only the node knows."""

    def __init__(self, boot: Boot) -> None:
        self.joins = effective(joins_of(boot))
        self.request: Request = merge([join.source for join in self.joins])
        calls = bool(boot.calls)
        configs = bool(boot.nodeconfigs or boot.opaque_inits)
        styles = {(True, True): "both", (True, False): "bootstrap.sh", (False, True): "nodeconfig"}
        self.style = "foreign" if boot.user_data.foreign else styles.get((calls, configs), "none")
        known = _values(self.request)
        possible = {key for join in self.joins for key in join.possible}
        possible.update(KEYS if boot.opaque_inits else ())
        self.unresolved = {key for key in possible if key not in known}
        for join in self.joins:
            self.unresolved.update(k for k in join.unresolved if not self._is_overridden(join, k))
        self.values = {key: value for key, value in known.items() if key not in self.unresolved}

    def _is_overridden(self, join: Join, key: str) -> bool:
        """Whether a known value wins over this source's unknown one."""
        if key in ("labels", "taints"):
            return False
        ranked = sorted(self.joins, key=lambda j: not getattr(j.source, "generated", False))
        rivals = self.joins if key == "name" else ranked[ranked.index(join) + 1 :]
        sure = [rival.source for rival in rivals if key not in rival.unresolved]
        return any(key in _values(merge([source])) for source in sure)

    def as_json(self) -> dict[str, Any]:
        return {"style": self.style, **self.values, "unresolved": sorted(self.unresolved)}


def _values(request: Request) -> dict[str, Any]:
    values = {key: getattr(request, key) for key in KEYS}
    values["taints"] = [str(taint) for taint in request.taints]
    return {key: value for key, value in values.items() if value or value == 0}
