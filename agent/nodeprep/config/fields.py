"""Field types. One declaration gives validation, the JSON Schema and the reference."""

from __future__ import annotations

import re
from typing import Any, Dict, Mapping, NoReturn

from nodeprep.config.errors import InputError, Where, suggestion
from nodeprep.config.nodes import Node

Schema = Dict[str, Any]


class Field:
    """Turns a node into a checked value. `name` is its path in the document, for errors."""

    def parse(self, node: Node, name: str) -> Any:
        raise NotImplementedError

    def schema(self) -> Schema:
        raise NotImplementedError

    def fits(self, node: Node) -> bool:
        """Whether the node has this field's shape; `Either` chooses by it."""
        return not isinstance(node.value, (dict, list))


def refuse(node: Node, name: str, expected: str, *, secret: bool = False) -> NoReturn:
    if isinstance(node.value, (dict, list)):
        found = "a mapping" if isinstance(node.value, dict) else "a list"
    elif node.value is None:
        found = "nothing"
    elif secret or "@" in node.text or len(node.text) > 80:
        found = "other text"
    else:
        found = repr(node.text)
    raise InputError(f"{name} must be {expected}, found {found}", node.where)


class Text(Field):
    """Any scalar, as typed. It is one line unless `multiline`, and matches all of `pattern`."""

    def __init__(
        self,
        pattern: str = "",
        expected: str = "text",
        *,
        multiline: bool = False,
        secret: bool = False,
    ) -> None:
        self.pattern = pattern
        self.expected = expected
        self.multiline = multiline
        self.secret = secret

    def parse(self, node: Node, name: str) -> Any:
        text = node.text
        if node.value is None or not self.fits(node):
            refuse(node, name, self.expected)
        if not text.isprintable():
            if not self.multiline:
                refuse(node, name, "one line without control characters", secret=self.secret)
            if "\0" in text or text.encode(errors="replace").decode() != text:
                refuse(node, name, "Unicode text without NUL", secret=True)
        if self.pattern and not re.fullmatch(self.pattern, text):
            refuse(node, name, self.expected, secret=self.secret)
        return text

    def schema(self) -> Schema:
        if self.pattern:
            return {"type": ["string", "number"], "pattern": f"^(?:{self.pattern})$"}
        return {"type": ["string", "number", "boolean"]}


class AbsolutePath(Text):
    """A path from the root, returned without doubled or trailing slashes."""

    def parse(self, node: Node, name: str) -> str:
        text: str = super().parse(node, name)
        parts = [part for part in text.split("/") if part not in ("", ".")]
        if not text.startswith("/") or not parts or ".." in parts:
            refuse(node, name, "an absolute path below /, without '..'")
        if len(text) > 4000 or any(len(part.encode()) > 255 for part in parts):
            refuse(node, name, "a path of at most 4000 characters, 255 bytes to a name")
        return "/" + "/".join(parts)

    def schema(self) -> Schema:
        return {"type": "string", "pattern": "^/"}


class UnitName(Text):
    """A systemd unit. As for systemctl, a name without a type is a service's."""

    TYPES = ("service", "socket", "timer", "path", "target", "mount", "automount", "swap", "slice")

    def __init__(self, *, template: bool = False) -> None:
        instance = (
            r"(@[A-Za-z0-9:_.\\-]*)?" if template else r"(@[A-Za-z0-9:_\\-][A-Za-z0-9:_.\\-]*)?"
        )
        super().__init__(
            r"[A-Za-z0-9:_][A-Za-z0-9:_.\\-]*" + instance, "a unit's name such as example.service"
        )

    def parse(self, node: Node, name: str) -> str:
        text: str = super().parse(node, name)
        if len(text) > 240:
            refuse(node, name, "a unit's name of at most 240 characters")
        stem, _, suffix = text.rpartition(".")
        if stem and suffix not in self.TYPES and suffix.lower() in self.TYPES:
            refuse(node, name, f"a unit's name that ends in .{suffix.lower()}")
        return text if stem and suffix in self.TYPES else f"{text}.service"


class Mode(Field):
    """Permission bits. The digits are octal as typed, quoted or not."""

    def parse(self, node: Node, name: str) -> int:
        digits = node.text[2:] if node.text.startswith("0o") else node.text
        if not 3 <= len(digits) <= 5 or digits.strip("01234567") or int(digits, 8) > 0o7777:
            refuse(node, name, 'an octal mode such as "0644"')
        return int(digits, 8)

    def schema(self) -> Schema:
        return {"type": ["string", "integer"], "pattern": "^(0o?)?[0-7]{3,4}$"}


class Boolean(Field):
    def parse(self, node: Node, name: str) -> bool:
        if not isinstance(node.value, bool):
            refuse(node, name, "true or false, without quotes")
        return node.value

    def schema(self) -> Schema:
        return {"type": "boolean"}


class Integer(Field):
    def __init__(self, minimum: int, maximum: int) -> None:
        self.minimum = minimum
        self.maximum = maximum

    def parse(self, node: Node, name: str) -> int:
        if type(node.value) is not int or not self.minimum <= node.value <= self.maximum:
            refuse(node, name, f"a whole number from {self.minimum} to {self.maximum}")
        return node.value

    def schema(self) -> Schema:
        return {"type": "integer", "minimum": self.minimum, "maximum": self.maximum}


class Choice(Field):
    def __init__(self, *choices: str) -> None:
        self.choices = choices

    def parse(self, node: Node, name: str) -> str:
        if node.text not in self.choices:
            refuse(node, name, "one of " + ", ".join(self.choices))
        return node.text

    def schema(self) -> Schema:
        return {"enum": list(self.choices)}


class Located(Field):
    """Gives `(value, where)`, for a scalar that becomes a step of its own."""

    def __init__(self, field: Field) -> None:
        self.field = field

    def parse(self, node: Node, name: str) -> tuple[Any, Where]:
        return self.field.parse(node, name), node.where

    def schema(self) -> Schema:
        return self.field.schema()

    def fits(self, node: Node) -> bool:
        return self.field.fits(node)


class ListOf(Field):
    def __init__(self, item: Field) -> None:
        self.item = item

    def parse(self, node: Node, name: str) -> list[Any]:
        if not self.fits(node):
            refuse(node, name, "a list", secret=getattr(self.item, "secret", False))
        return [self.item.parse(item, f"{name}[{i}]") for i, item in enumerate(node.value)]

    def schema(self) -> Schema:
        return {"type": "array", "items": self.item.schema()}

    def fits(self, node: Node) -> bool:
        return isinstance(node.value, list)


class MapOf(Field):
    """A mapping whose keys the user chooses."""

    def __init__(self, key: Field, value: Field) -> None:
        self.key = key
        self.value = value

    def parse(self, node: Node, name: str) -> dict[Any, Any]:
        if not self.fits(node):
            refuse(node, name, "a mapping", secret=True)
        parsed = {}
        for key, child in node.value.items():
            checked = self.key.parse(Node(key, child.where, key), f"a key of {name}")
            parsed[checked] = self.value.parse(child, f"{name}.{key}")
        return parsed

    def schema(self) -> Schema:
        return {
            "type": "object",
            "propertyNames": self.key.schema(),
            "additionalProperties": self.value.schema(),
        }

    def fits(self, node: Node) -> bool:
        return isinstance(node.value, dict)


class Either(Field):
    """The first of several fields that has the node's shape: scalar, list or mapping."""

    def __init__(self, *fields: Field) -> None:
        self.fields = fields

    def parse(self, node: Node, name: str) -> Any:
        field = next((field for field in self.fields if field.fits(node)), self.fields[0])
        return field.parse(node, name)

    def schema(self) -> Schema:
        return {"anyOf": [field.schema() for field in self.fields]}


class Key:
    """One key of a `Record`. `doc` is its line in the reference."""

    def __init__(
        self, field: Field, doc: str, *, required: bool = False, default: Any = None
    ) -> None:
        self.field = field
        self.doc = doc
        self.required = required
        self.default = default

    def schema(self) -> Schema:
        schema = {"description": self.doc, **self.field.schema()}
        if self.default not in (None, (), [], {}):
            is_mode = isinstance(self.field, Mode)
            schema["default"] = f"{self.default:04o}" if is_mode else self.default
        return schema


class Entry(Dict[str, Any]):
    """A parsed `Record`: every key is present, with its default where it was left out."""

    where: Where


class Record(Field):
    """A mapping with fixed keys."""

    def __init__(self, keys: Mapping[str, Key]) -> None:
        self.keys = keys

    def parse(self, node: Node, name: str) -> Entry:
        if not self.fits(node):
            refuse(node, name, "a mapping", secret=True)
        entry = Entry((key, declared.default) for key, declared in self.keys.items())
        entry.where = node.where
        for key, child in node.value.items():
            if key not in self.keys:
                raise unknown_key(key, name, self.keys, child.where)
            entry[key] = self.keys[key].field.parse(child, f"{name}.{key}")
        for key, declared in self.keys.items():
            if declared.required and key not in node.value:
                raise InputError(f"{name} lacks {key!r}; add it", node.where)
        return entry

    def schema(self) -> Schema:
        return {
            "type": "object",
            "properties": {key: declared.schema() for key, declared in self.keys.items()},
            "required": [key for key, declared in self.keys.items() if declared.required],
            "additionalProperties": False,
        }

    def fits(self, node: Node) -> bool:
        return isinstance(node.value, dict)


def unknown_key(key: str, name: str, valid: Mapping[str, object], where: Where) -> InputError:
    # A missing space turns `password:hunter2` into one key, so only a plain word is quoted.
    word = re.split(r"[^\w.-]", key)[0][:60]
    shown = word if word == key else f"{word}..."
    return InputError(f"unknown key {shown!r} in {name}; {suggestion(word, valid)}", where)
