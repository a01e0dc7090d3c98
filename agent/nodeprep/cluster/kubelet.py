"""kubelet's command line: from words to flags, labels and taints, and back."""

from __future__ import annotations

from typing import Iterable, Mapping, Sequence

from nodeprep.cluster.checks import ALPHANUMERIC, addresses_problem, is_number, made_of
from nodeprep.cluster.labels import Taint, label_problem, taint_problem
from nodeprep.cluster.problems import Problem, quoted
from nodeprep.config.errors import Where

# kubelet merges repeats of these by key. The value is what stands between key and value.
MAP_FLAGS = {
    "feature-gates": "=",
    "kube-reserved": "=",
    "system-reserved": "=",
    "qos-reserved": "=",
    "eviction-hard": "<",
    "eviction-soft": "<",
    "eviction-soft-grace-period": "=",
    "eviction-minimum-reclaim": "=",
}
# kubelet adds up repeats of these. The value is what stands between items.
LIST_FLAGS = {
    "allowed-unsafe-sysctls": ",",
    "cluster-dns": ",",
    "enforce-node-allocatable": ",",
    "manifest-url-header": ",",
    "reserved-memory": ";",
    "tls-cipher-suites": ",",
}
_IRREGULAR_CONFIG_KEYS = {"reserved-cpus": "reservedsystemcpus", "registry-qps": "registrypullqps"}
MAX_PODS_LIMIT = 2**31 - 1


class KubeletArgs:
    """What one source asks of kubelet. A flag without a value has the value None."""

    def __init__(self) -> None:
        self.flags: dict[str, str | None] = {}
        self.labels: dict[str, str] = {}
        self.taints: dict[str, Taint] = {}
        # True when kubelet, given the same words, would not arrive at the same settings.
        self.repaired = False

    def add_taint(self, taint: Taint, where: Where) -> list[Problem]:
        self.taints[taint.identity] = taint
        return _problems("bad-taint", [taint_problem(taint)], where)

    def read(self, words: Sequence[str], where: Where) -> list[Problem]:
        """Take in a command line."""
        return self.read_located([(word, where) for word in words])

    def read_located(self, words: Sequence[tuple[str, Where]]) -> list[Problem]:
        problems = []
        position = 0
        while position < len(words):
            word, where = words[position]
            position += 1
            name, value = split_flag(word)
            if not name:
                message = f"{quoted(word)} is no kubelet flag, and kubelet takes no other words"
                problems.append(
                    Problem("bad-kubelet-flag", f"{message}; write --name=value", where)
                )
                continue
            if value is None and position < len(words) and _is_value(words[position][0]):
                value = words[position][0]
                position += 1
            problems += self._add(name, value, where)
        return problems

    def _add(self, name: str, value: str | None, where: Where) -> list[Problem]:
        text = value or ""
        items = [item.strip() for item in text.split(",") if item.strip()]
        if name == "node-labels":
            pairs = {
                key.strip(): rest.strip() for key, _, rest in (i.partition("=") for i in items)
            }
            self.repaired |= value is None
            self.labels.update(pairs)
            return _problems("bad-label", [label_problem(*pair) for pair in pairs.items()], where)
        if name == "register-with-taints":
            self.repaired |= bool(self.taints) or value != ",".join(items)
            return [problem for i in items for problem in self.add_taint(Taint.parse(i), where)]
        earlier = self.flags.get(name)
        if earlier and value and name in LIST_FLAGS:
            value = earlier + LIST_FLAGS[name] + value
        elif earlier and name in MAP_FLAGS:
            value = join_map({**split_map(name, earlier), **split_map(name, text)})
        self.flags[name] = value
        problem = _value_problem(name, text)
        return _problems("bad-kubelet-flag", [problem and f"--{name} {problem}"], where)


def split_flag(word: str) -> tuple[str, str | None]:
    """A flag's name in its usual spelling, and its value. The name is "" for any other word."""
    if word.startswith("-v") and is_number(word[2:], 99):
        return "v", word[2:]
    flag, equals, value = word.partition("=")
    name = flag[2:].replace("_", "-") if flag.startswith("--") else "v" if flag == "-v" else ""
    if not made_of(name, ALPHANUMERIC + "-.") or name.startswith("-"):
        return "", None
    return name, value if equals else None


def _is_value(word: str) -> bool:
    return not word.startswith("-") or word[1:2].isdigit()


def _value_problem(name: str, value: str) -> str:
    if value and not value.isprintable():
        return "must be one line without control characters"
    if name == "max-pods" and not is_number(value, MAX_PODS_LIMIT):
        return f"must be a whole number, found {quoted(value)}"
    return addresses_problem(value) if name == "cluster-dns" and value else ""


def _problems(rule: str, messages: Iterable[str], where: Where) -> list[Problem]:
    return [Problem(rule, message, where) for message in messages if message]


def split_map(name: str, value: str) -> dict[str, str]:
    """The entries of one of `MAP_FLAGS`, each under its key."""
    entries = (entry.strip() for entry in value.split(","))
    return {entry.partition(MAP_FLAGS[name])[0].strip(): entry for entry in entries if entry}


def join_map(entries: Mapping[str, str]) -> str:
    return ",".join(entries.values())


def config_key(name: str, config: Iterable[str]) -> str | None:
    """The key of a kubelet configuration that the flag overrides, if it is there."""
    wanted = _IRREGULAR_CONFIG_KEYS.get(name) or name.replace("-", "").lower()
    return next((key for key in config if key.lower() == wanted), None)


def render_flags(
    flags: Mapping[str, str | None], labels: Mapping[str, str], taints: Iterable[Taint]
) -> list[str]:
    """One word for each flag, sorted, so that equal settings give equal words."""
    every = dict(flags)
    if labels:
        every["node-labels"] = ",".join(f"{key}={labels[key]}" for key in sorted(labels))
    taint_list = ",".join(sorted(str(taint).replace("=:", ":") for taint in taints))
    if taint_list:
        every["register-with-taints"] = taint_list
    return [
        f"--{name}" if every[name] is None else f"--{name}={every[name]}" for name in sorted(every)
    ]
