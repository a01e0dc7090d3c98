"""Writes docs/configuration.md: the text below, then each kind's example and keys."""

import json
import textwrap
from pathlib import Path

from nodeprep.steps.assembly import schema
from nodeprep.steps.registry import KINDS, kind

PAGE = Path(__file__).resolve().parents[1] / "docs/configuration.md"
INTRODUCTION = """\
<!-- Written by tools/reference.py from the schema. Change the source, then run `make docs`. -->
# Configuration

A `NodePrep` document says how the node is prepared. AWS's own `NodeConfig` describes the cluster,
in the same file or in another source.

```yaml
apiVersion: nodeprep/v1
kind: NodePrep
spec:
  lockFiles: [/run/xtables.lock]
  sysctl: {vm.max_map_count: 262144}
```

An unknown, miscased or repeated key, or a value of the wrong type, is refused with its file and
line before anything changes. Text is taken as typed, so `mode: 0644` and `mode: "0644"` mean the
same. `nodeprep schema` prints this page's keys as a JSON Schema for editors; `nodeprep plan`
checks more than a schema can. [Steps](steps.md) covers order, overriding and removal.
"""
TYPE_NAMES = {"string": "text", "boolean": "true or false", "integer": "number", "array": "list"}


def page():
    kinds = schema()["properties"]["spec"]["properties"]
    index = ["| Key under `spec` | For |", "|---|---|"]
    index += [f"| [`{key}`](#{key.lower()}) | {cell(summary(key))} |" for key in KINDS]
    sections = [section(key, kinds[key]) for key in KINDS]
    return "\n".join([INTRODUCTION, *index, "", *sections])


def summary(key):
    return " ".join(kind(key).__doc__.split("\n\n")[0].split())


def section(key, declared):
    example = kind(key).__doc__.partition(f"\n\n{key}:")[2].split("\n\n")[0].rstrip()
    lines = [f"## {key}", "", textwrap.fill(declared["description"], 100), ""]
    lines += ["```yaml", "spec:", textwrap.indent(f"{key}:{example}", "  "), "```", ""]
    table = list(dict.fromkeys(rows(declared, "")))
    if table:
        lines += ["| Key | Value | Default | Meaning |", "|---|---|---|---|", *table, ""]
    return "\n".join(lines)


def rows(part, prefix):
    for choice in part.get("anyOf", []):
        yield from rows(choice, prefix)
    if "items" in part:
        yield from rows(part["items"], prefix and f"{prefix[:-1]}[].")
    if isinstance(part.get("additionalProperties"), dict):
        yield from rows(part["additionalProperties"], f"{prefix}<name>.")
    for key, child in part.get("properties", {}).items():
        default = "required" if key in part["required"] else ""
        if "default" in child:
            value = child["default"]
            default = f"`{value if isinstance(value, str) else json.dumps(value)}`"
        yield f"| `{prefix}{key}` | {value_of(child)} | {default} | {cell(child['description'])} |"
        yield from rows(child, f"{prefix}{key}.")


def value_of(part):
    if "anyOf" in part:
        return " or ".join(dict.fromkeys(map(value_of, part["anyOf"])))
    if "enum" in part:
        return ", ".join(f"`{choice}`" for choice in part["enum"])
    if "minimum" in part and "maximum" in part:
        return f"{part['minimum']} to {part['maximum']}"
    first = part["type"] if isinstance(part["type"], str) else part["type"][0]
    return TYPE_NAMES.get(first, "mapping")


def cell(text):
    return text.replace("|", "\\|")


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
