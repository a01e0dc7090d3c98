"""Labels for the Node, as text or from the instance's metadata.

labels:
  team: payments
  example.com/life-cycle: {metadata: instance-life-cycle}
  example.com/owner: {tag: Owner, default: nobody}
"""

from __future__ import annotations

from nodeprep.cluster.labels import label_problem
from nodeprep.config.errors import InputError, StepError, Where
from nodeprep.config.fields import Either, Entry, Key, Located, MapOf, Record, Text
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Skipped, Step
from nodeprep.steps.facts import for_this_boot

_PATH = Text(
    r"[a-z][a-z0-9-]*(?:/[A-Za-z0-9_][A-Za-z0-9_+=.,:@-]*)*",
    "a path under meta-data/, such as placement/availability-zone",
)
_LOOKUP = Record(
    {
        "metadata": Key(_PATH, "A path under `meta-data/`, such as `instance-type`."),
        "tag": Key(
            Text(r"[A-Za-z0-9_][A-Za-z0-9_+=.,:@-]*", "a tag's key, without spaces or '/'"),
            "An instance tag's key. The launch template must allow tags in metadata.",
        ),
        "default": Key(Text(), "The value where the item is absent, or isn't fit for a label."),
    }
)
KEY = Key(
    MapOf(Text(), Located(Either(Text(), _LOOKUP))),
    "Labels that kubelet registers the Node with.",
)

# These change only while an instance is stopped. Any other item, such as a tag, is asked each run.
_FIXED_FOR_A_BOOT = (
    *("ami-id", "ami-launch-index", "instance-id", "instance-life-cycle", "instance-type"),
    *("local-ipv4", "placement", "reservation-id", "services", "system"),
)


class LabelStep(Step):
    """Changes nothing itself: the joiner gives the label to kubelet."""

    phase = Phase.BEFORE_JOIN

    def __init__(self, key: str, given: str | Entry, where: Where) -> None:
        super().__init__(f"label:{key}", where)
        self._key = key
        self._path = "" if isinstance(given, str) else _metadata_path(given)
        self._value: str | None = given if isinstance(given, str) else given["default"]
        self.needs_running_system = bool(self._path)
        problem = label_problem(key, self._value or "")
        if problem:
            raise InputError(problem, where)

    def observe(self, context: Context) -> list[Change]:
        if context.request is None:
            raise Skipped("no input describes a cluster yet, so there is no Node to label")
        context.needs.labels[self._key] = (
            self._look_up(context) if self._path else self._value or ""
        )
        return []

    def _look_up(self, context: Context) -> str:
        def ask() -> str | None:
            metadata = context.host.metadata
            return metadata.get(f"meta-data/{self._path}") if metadata.enabled else None

        is_fixed = self._path.partition("/")[0] in _FIXED_FOR_A_BOOT
        found = for_this_boot(context, self._path, ask) if is_fixed else ask()
        if found is not None:
            problem = label_problem(self._key, found.strip())
        elif not context.host.metadata.enabled:
            problem = f"metadata is turned off, so {self._path} can't be read"
        elif self._path.startswith("tags/"):
            problem = f"metadata has no {self._path}; tag the instance and allow tags in metadata"
        else:
            problem = f"metadata has no {self._path}; check the path"
        if found is not None and not problem:
            return found.strip()
        if self._value is None:
            raise StepError(f"{problem}, or give the label a `default`")
        context.note(f"has its default, because {problem.partition(';')[0]}")
        return self._value


def _metadata_path(entry: Entry) -> str:
    if (entry["metadata"] is None) == (entry["tag"] is None):
        raise InputError("a label that is looked up has one of `metadata` and `tag`", entry.where)
    path: str = entry["metadata"] or f"tags/instance/{entry['tag']}"
    if "security-credentials" in path:
        raise InputError(f"{path} holds credentials, which are no label", entry.where)
    for prefix in ("latest/", "meta-data/"):
        path = path[len(prefix) :] if path.startswith(prefix) else path
    return path


def steps(labels: dict[str, tuple[str | Entry, Where]]) -> list[Step]:
    return [LabelStep(key, given, where) for key, (given, where) in labels.items()]
