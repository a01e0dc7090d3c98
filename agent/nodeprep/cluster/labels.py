"""Node labels and taints, held to the rules by which kubelet refuses to start."""

from __future__ import annotations

from nodeprep.cluster.checks import ALPHANUMERIC, DIGITS, made_of
from nodeprep.cluster.problems import quoted

EFFECTS = ("NoSchedule", "PreferNoSchedule", "NoExecute")

# Below kubernetes.io and k8s.io, a kubelet may set only these labels and these namespaces.
_OPEN_NAMESPACES = (".kubelet.kubernetes.io", ".node.kubernetes.io")
_OPEN_LABELS = (
    "kubernetes.io/hostname",
    "kubernetes.io/os",
    "kubernetes.io/arch",
    "beta.kubernetes.io/os",
    "beta.kubernetes.io/arch",
    "beta.kubernetes.io/instance-type",
    "topology.kubernetes.io/zone",
    "topology.kubernetes.io/region",
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
)
_WORD = "up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end"


class Taint:
    """A Node holds one taint for each `identity`. As text it is `key=value:Effect`."""

    def __init__(self, key: str, value: str, effect: str) -> None:
        self.key = key
        self.value = value
        self.effect = effect
        self.identity = f"{key}:{effect}"

    @classmethod
    def parse(cls, text: str) -> Taint:
        pair, _, effect = text.partition(":")
        key, _, value = pair.partition("=")
        return cls(key, value, effect)

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}"

    def __repr__(self) -> str:
        return f"Taint.parse({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Taint) and str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))


def label_problem(key: str, value: str) -> str:
    """Why kubelet would refuse the label, or ""."""
    problem = _pair_problem("label", key, value)
    namespace = "." + key.rpartition("/")[0]
    if problem or not namespace.endswith((".kubernetes.io", ".k8s.io")):
        return problem
    if key in _OPEN_LABELS or namespace.endswith(_OPEN_NAMESPACES):
        return ""
    return (
        f"kubelet refuses to start with the label {quoted(key)}, whose namespace is reserved; "
        "use node.kubernetes.io/ or a domain of your own"
    )


def taint_problem(taint: Taint) -> str:
    """Why kubelet would refuse the taint, or ""."""
    if taint.effect not in EFFECTS:
        found = quoted(taint.effect) if taint.effect else "none"
        return (
            f"the taint {quoted(taint.key)} needs an effect ({', '.join(EFFECTS)}), found {found}"
        )
    return _pair_problem("taint", taint.key, taint.value)


def _pair_problem(kind: str, key: str, value: str) -> str:
    prefix, slash, name = key.rpartition("/")
    if not _is_word(name) or (slash and not _is_domain(prefix)):
        return f"the {kind} key {quoted(key)} must be {_WORD}, after an optional lower-case domain/"
    if value and not _is_word(value):
        return f"the value of the {kind} {quoted(key)} must be {_WORD}, found {quoted(value)}"
    return ""


def _is_word(text: str) -> bool:
    return len(text) <= 63 and made_of(text, ALPHANUMERIC + "-_.") and text == text.strip("-_.")


def _is_domain(text: str) -> bool:
    return len(text) <= 253 and all(
        made_of(part, DIGITS + "abcdefghijklmnopqrstuvwxyz-") and part == part.strip("-")
        for part in text.split(".")
    )
