import jsonschema
import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeprep.config import fields
from nodeprep.config.errors import InputError, Where
from nodeprep.config.loader import load_documents
from nodeprep.config.nodes import Node
from nodeprep.steps.assembly import assemble, schema
from nodeprep.steps.registry import KINDS
from rigs.tree import HEADER, Root

PAIR = fields.Record(
    {
        "name": fields.Key(fields.Text(), "", required=True),
        "count": fields.Key(fields.Integer(1, 9), "", default=1),
    }
)


def node(text):
    return load_documents(f"key: {text}", "in.yaml")[0].get("key")


@pytest.mark.parametrize(
    ("field", "text", "value"),
    [
        (fields.Text(), "1.10", "1.10"),
        (fields.Text(), "no", "no"),
        (fields.Text(multiline=True), '"a\\n\\tb"', "a\n\tb"),
        (fields.AbsolutePath(), "//a/./b/", "/a/b"),
        (fields.Mode(), "0644", 0o644),
        (fields.Mode(), "1777", 0o1777),
        (fields.Boolean(), "yes", True),
        (fields.UnitName(), "snap.kubelet-eks.daemon", "snap.kubelet-eks.daemon.service"),
        (fields.UnitName(), r"mnt-a\x2db.mount", r"mnt-a\x2db.mount"),
        (fields.UnitName(), "getty@tty1", "getty@tty1.service"),
        (fields.MapOf(fields.Text(), fields.Boolean()), "{a: true}", {"a": True}),
        (fields.Either(fields.Text(), fields.ListOf(fields.Text())), "[a]", ["a"]),
        (PAIR, "{name: a}", {"name": "a", "count": 1}),
    ],
)
def test_a_good_value_is_read_and_fits_the_schema(field, text, value):
    assert field.parse(node(text), "key") == value
    jsonschema.validate(node(text).plain(), field.schema())


@pytest.mark.parametrize(
    ("field", "text", "message"),
    [
        (fields.Text(), "[a]", "key must be text, found a list"),
        (fields.Text(), "", "found nothing"),
        (fields.Text(), '"a\\nb"', "one line"),
        (fields.Text(multiline=True), '"\\0"', "without NUL"),
        (fields.Text("a", "an a", secret=True), "hunter2", "must be an a, found other text"),
        (fields.AbsolutePath(), "etc/a", "an absolute path"),
        (fields.AbsolutePath(), "/a/../b", "without '..'"),
        (fields.AbsolutePath(), "/" + "é" * 128, "255 bytes"),
        (fields.Mode(), "0648", "an octal mode"),
        (fields.Mode(), "u+x", "an octal mode"),
        (fields.Boolean(), '"true"', "without quotes"),
        (fields.Integer(1, 9), "true", "from 1 to 9"),
        (fields.Choice("a", "b"), "A", "one of a, b, found 'A'"),
        (fields.UnitName(), "getty@.service", "a unit's name"),
        (fields.ListOf(fields.Text()), "a", "must be a list"),
        (PAIR, "{count: 2}", "lacks 'name'"),
        (PAIR, "{Name: a}", "unknown key 'Name' in key; did you mean 'name'?"),
        (PAIR, "{name:hunter2: a}", "unknown key 'name...'"),
        (PAIR, "{zzz: a}", "use one of count, name"),
    ],
)
def test_a_bad_value_is_refused_with_its_place(field, text, message):
    with pytest.raises(InputError) as caught:
        field.parse(node(text), "key")
    assert str(caught.value).startswith("in.yaml:1: ")
    assert message in str(caught.value)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("spec:\n  Files: []\n", ":4: unknown key 'Files' in spec; did you mean 'files'?"),
        ("files: []\n", ":3: unknown key 'files' in a NodePrep document"),
        ("spec: []\n", ":3: spec must be a mapping"),
        ("spec:\n  files:\n    - path: /a\n      contnet: x\n", ":6: unknown key 'contnet'"),
        ("spec:\n  lockFiles:\n    - /a\n    - /a/\n", ":6: lockFile:/a is given twice"),
    ],
)
def test_a_document_is_refused_whole(tmp_path, text, message):
    assert f"input.yaml{message}" in Root(tmp_path).refuses(HEADER + text)


WORDS = ["", "/a", "/a/b", "a", "a.service", "0644", "(", "-x", "a\nb", "https://a", "é", "²"]


def shaped_like(part):
    """Values with the schema's keys and nesting, so that they get past the first checks."""
    if "anyOf" in part:
        return st.one_of(*map(shaped_like, part["anyOf"]))
    if "properties" in part:
        keys = {key: shaped_like(each) for key, each in part["properties"].items()}
        required = {key: keys.pop(key) for key in part.get("required", [])}
        return st.fixed_dictionaries(required, optional=keys)
    if "items" in part:
        return st.lists(shaped_like(part["items"]), max_size=2)
    if isinstance(part.get("additionalProperties"), dict):
        values = shaped_like(part["additionalProperties"])
        return st.dictionaries(st.sampled_from(WORDS), values, max_size=2)
    by_type = {"boolean": [True, False], "integer": [-1, 0, 1, 644], "null": [None]}
    return st.sampled_from(part.get("enum") or by_type.get(str(part.get("type")), WORDS))


@pytest.mark.parametrize("kind", KINDS)
@given(data=st.data())
def test_any_document_is_refused_in_words_or_fits_the_schema(kind, data):
    whole = schema()
    value = data.draw(shaped_like(whole["properties"]["spec"]["properties"][kind]))
    document = {"apiVersion": "nodeprep/v1", "kind": "NodePrep", "spec": {kind: value}}
    try:
        assemble([Node.of(document, Where("in.yaml", 1))])
    except InputError as error:
        assert str(error).startswith("in.yaml:1: ")
    else:
        jsonschema.Draft7Validator(whole).validate(document)
