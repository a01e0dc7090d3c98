"""One NodeConfig document. Known fields are checked; unknown ones are carried and reported."""

from __future__ import annotations

from typing import Any, Iterable

from nodeprep.cluster import checks
from nodeprep.cluster.calls import option_problem
from nodeprep.cluster.kubelet import MAX_PODS_LIMIT, KubeletArgs
from nodeprep.cluster.labels import Taint
from nodeprep.cluster.problems import Problem, quoted, refuse_fatal
from nodeprep.cluster.quoting import read_flags_entry
from nodeprep.cluster.tables import Table, lookup, merged, take
from nodeprep.config.errors import InputError, nearest
from nodeprep.config.nodes import Node

API_VERSION = "node.eks.aws/v1alpha1"
STRATEGIES = {"raid0": "RAID0", "raid10": "RAID10", "mount": "Mount"}
DISABLED_MOUNTS = ("Containerd", "PodLogs", "SOCI")

# A shape is a type, a list of one shape, or a mapping of shapes in which "*" is any other key.
# `object` takes anything.
_KUBELET_CONFIG = {
    "maxPods": int,
    "clusterDNS": [str],
    "registerWithTaints": [{"key": str, "value": str, "effect": str, "timeAdded": object}],
    **dict.fromkeys(("kubeReserved", "systemReserved", "evictionHard", "featureGates"), object),
    "*": object,
}
_SPEC = {
    "cluster": {
        **dict.fromkeys(("name", "apiServerEndpoint", "certificateAuthority", "cidr", "id"), str),
        "enableOutpost": bool,
    },
    "kubelet": {"config": _KUBELET_CONFIG, "flags": [str], "maxPodsExpression": str},
    "containerd": {"config": str, "baseRuntimeSpec": {"*": object}},
    "instance": {
        "localStorage": {"strategy": str, "mountPath": str, "disabledMounts": [str]},
        "environment": {"*": {"*": str}},
        "network": {"nameservers": [str], "domains": [str]},
    },
    "featureGates": {"InstanceIdNodeName": bool, "FastImagePull": bool, "*": bool},
}
_DOCUMENT = {"apiVersion": str, "kind": str, "metadata": object, "status": object, "spec": _SPEC}
_TYPE_NAMES = {
    str: "text (put it in quotes)",
    bool: "true or false, without quotes",
    int: "a whole number, without quotes",
    list: "a list",
    dict: "a mapping",
}
# The fields that bootstrap.sh has an option for, with that option's variable.
OPTION_FIELDS = {
    "APISERVER_ENDPOINT": ("cluster", "apiServerEndpoint"),
    "B64_CLUSTER_CA": ("cluster", "certificateAuthority"),
    "CLUSTER_ID": ("cluster", "id"),
}


class NodeConfig:
    """`spec` is the document's own, less empty values.

    What a call can say too is split off into `name`, `options` and `kubelet`, as in a `Call`.
    `containerd_config` is TOML text, and `rest` is all else in the spec. `native` says that
    nodeadm reads this document by itself, from the instance's user-data.
    """

    def __init__(self, root: Node, *, native: bool = False) -> None:
        self.root = root
        self.native = native
        self.source = str(root.where)
        self.problems: list[Problem] = []
        document = self._read(root, _DOCUMENT, "") or {}
        if document.get("apiVersion") != API_VERSION:
            self._note("bad-api-version", f"apiVersion must be {API_VERSION}", "apiVersion")
        self.spec: Table = document.get("spec", {})
        self.rest = merged(self.spec)
        self.name: str = take(self.rest, "cluster", "name") or ""
        self.options: dict[str, str] = {}
        self.kubelet = KubeletArgs()
        self.containerd_config: str = take(self.rest, "containerd", "config") or ""
        self._read_cluster()
        self._read_kubelet()
        self._read_instance()
        self._check_containerd()

    def _note(self, rule: str, message: str, *path: str) -> None:
        where = (self.root.get(*path) or self.root).where
        self.problems.append(Problem(rule, message, where))

    def _check(self, rule: str, problem: str, *path: str) -> None:
        if problem:
            self._note(rule, f"spec.{'.'.join(path)} {problem}", "spec", *path)

    def _read(self, node: Node, shape: Any, name: str) -> Any:
        """The node's value, or None where it is null or has the wrong type."""
        if node.value is None or shape is object:
            return node.plain()
        wanted = shape if isinstance(shape, type) else type(shape)
        kind = type(node.value)
        if kind is not wanted:
            found = _TYPE_NAMES.get(kind, "a number").split(",")[0].split(" (")[0]
            message = f"{name or 'a NodeConfig'} must be {_TYPE_NAMES[wanted]}, found {found}"
            self.problems.append(Problem("wrong-type", message, node.where))
            return None
        if wanted is list:
            children: list[Node] = node.value
            items = (self._read(item, shape[0], f"an item of {name}") for item in children)
            return [item for item in items if item is not None]
        return self._read_mapping(node, shape, name) if wanted is dict else node.value

    def _read_mapping(self, node: Node, shape: Table, name: str) -> Table:
        table = {}
        for key, child in node.value.items():
            path = f"{name}.{_shown_key(key)}".lstrip(".")
            if key not in shape:
                self._report_unknown(key, path, shape, child)
            value = self._read(child, shape.get(key, shape.get("*", object)), path)
            # In nodeadm's own fields an empty value never overrides. In a free map it does.
            is_own = "*" not in shape and key in shape
            if value is not None and (value or not is_own):
                table[key] = value
            elif child.value is None and shape.get("*") in (object, str, bool):
                # So does null: it is passed on, or stands for the type's empty value.
                table[key] = None if shape["*"] is object else shape["*"]()
        return table

    def _report_unknown(self, key: str, path: str, shape: Iterable[str], node: Node) -> None:
        proper = next((known for known in shape if known.lower() == key.lower()), None)
        if proper:
            message = f"{path} is miscased, and would be ignored; write {proper!r}"
            self.problems.append(Problem("miscased-field", message, node.where))
        elif "*" not in shape:
            match = nearest(key, shape)
            fate = "is passed on as it is" if path.startswith("spec.") else "is ignored"
            message = f"{path} is not a NodeConfig field that nodeprep knows, and {fate}"
            message += f"; did you mean {match!r}?" if match else ""
            self.problems.append(Problem("unknown-field", message, node.where, fatal=False))

    def _read_cluster(self) -> None:
        if self.name:
            self._check("bad-name", checks.name_problem(self.name), "cluster", "name")
        for variable, path in OPTION_FIELDS.items():
            value = take(self.rest, *path)
            if value:
                self._check(*option_problem(variable, value), *path)
                self.options[variable] = "".join(value.split())
        cidr = take(self.rest, "cluster", "cidr")
        if cidr:
            self._check("bad-cidr", checks.cidr_problem(cidr), "cluster", "cidr")
            self.options.update(cidr_options(cidr))
        if take(self.rest, "cluster", "enableOutpost"):
            self.options["ENABLE_LOCAL_OUTPOST"] = "true"

    def _read_kubelet(self) -> None:
        config = ("kubelet", "config")
        addresses = ",".join(take(self.rest, *config, "clusterDNS") or ())
        if addresses:
            self._check("bad-value", checks.addresses_problem(addresses), *config, "clusterDNS")
            self.options["DNS_CLUSTER_IP"] = addresses
        if not 0 <= (lookup(self.rest, *config, "maxPods") or 0) <= MAX_PODS_LIMIT:
            self._check("bad-value", f"must be from 0 to {MAX_PODS_LIMIT}", *config, "maxPods")
        listed = self.root.get("spec", *config, "registerWithTaints") or self.root
        for entry in take(self.rest, *config, "registerWithTaints") or ():
            taint = Taint(entry.get("key", ""), entry.get("value", ""), entry.get("effect", ""))
            self.problems += self.kubelet.add_taint(taint, listed.where)
        flags = self.root.get("spec", "kubelet", "flags")
        if take(self.rest, "kubelet", "flags") and flags:
            entries = [entry for entry in flags.value if isinstance(entry.value, str)]
            self.problems += self.kubelet.read_located(
                [(word, entry.where) for entry in entries for word in read_flags_entry(entry.value)]
            )

    def _read_instance(self) -> None:
        path = ("instance", "localStorage", "strategy")
        strategy = take(self.rest, *path)
        if strategy:
            self.options["LOCAL_DISKS"] = strategy.lower()
            # nodeadm hands it to setup-local-disks in lower case, whatever its case was.
            if strategy.lower() not in (*STRATEGIES, "none"):
                choices = ", ".join(STRATEGIES.values())
                self._check(
                    "bad-value", f"must be one of {choices}, found {quoted(strategy)}", *path
                )
        path = ("instance", "localStorage", "disabledMounts")
        for name in lookup(self.rest, *path) or ():
            if name not in DISABLED_MOUNTS:
                known = ", ".join(DISABLED_MOUNTS)
                message = f"disabledMounts takes {known}, so {quoted(name)} is ignored"
                where = (self.root.get("spec", *path) or self.root).where
                self.problems.append(Problem("unknown-field", message, where, fatal=False))
        for service, variables in (lookup(self.rest, "instance", "environment") or {}).items():
            # nodeadm writes these into unit files as they are.
            names = [service, *variables]
            if not all(checks.made_of(name, checks.ALPHANUMERIC + "-_.@") for name in names):
                problem = "has a name with characters other than letters, digits and -_.@"
                self._check("bad-value", problem, "instance", "environment")
            elif not all(value.isprintable() for value in variables.values()):
                problem = "has a value that is not one line"
                self._check("bad-value", problem, "instance", "environment", service)

    def _check_containerd(self) -> None:
        if self.containerd_config:
            from nodeprep.cluster.containerd import parse_toml

            try:
                parse_toml(self.containerd_config)
            except InputError as error:
                self._check("bad-toml", f"is {error.problem}", "containerd", "config")


def _shown_key(key: str) -> str:
    # A missing space turns `PASSWORD:hunter2` into one key, so only its first word is shown.
    rest = key.lstrip(checks.ALPHANUMERIC + "-_./")
    return key[: len(key) - len(rest)][:60] + ("..." if rest else "")


def cidr_options(cidr: str) -> dict[str, str]:
    """The options of bootstrap.sh that say what `cluster.cidr` says."""
    if ":" in cidr:
        return {"IP_FAMILY": "ipv6", "SERVICE_IPV6_CIDR": cidr}
    return {"IP_FAMILY": "ipv4", "SERVICE_IPV4_CIDR": cidr}


def parse_nodeconfig(root: Node, *, native: bool = False) -> NodeConfig:
    """The document, which may be partial. A bad one is refused."""
    config = NodeConfig(root, native=native)
    refuse_fatal(config.problems)
    return config
