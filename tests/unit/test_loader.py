import pytest
import yaml

from nodeprep.config import loader
from nodeprep.config.errors import InputError
from nodeprep.config.loader import load_documents


@pytest.fixture(autouse=True, params=["as installed", "without libyaml"])
def parser(request, monkeypatch):
    if request.param == "without libyaml":
        monkeypatch.delattr(yaml, "CSafeLoader", raising=False)


def load(text):
    return load_documents(text, "in.yaml")[0]


def test_values_keep_their_line_and_spelling():
    first, second = load_documents("a:\n  b: 0644\n---\n---\n- 1.10\n", "in.yaml", first_line=10)
    assert (str(first.get("a", "b").where), first.get("a", "b").text) == ("in.yaml:11", "0644")
    assert (second.value[0].where.line, second.value[0].text) == (14, "1.10")


def test_only_plain_scalars_are_converted():
    text = "[1, '1', true, ~, 10:30, 2024-01-01, !!str 5, 0x]"
    assert load(text).plain() == [1, "1", True, None, "10:30", "2024-01-01", "5", "0x"]


def test_merge_keys_follow_yaml():
    text = "a: &a {x: 1, y: 1}\nb: &b {x: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}\n"
    assert load(text).get("c").plain() == yaml.safe_load(text)["c"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: 2\na: 3\n", "in.yaml:3: duplicate key 'a', first given on line 1"),
        ("a: 1\n\tb: hunter2\n", "in.yaml:2: not valid YAML: a tab"),
        ("```yaml\na: hunter2\n```\n", "Markdown fence"),
        ("a:\xa0hunter2\nb: 1\n", "no-break space"),
        ("a: [hunter2\nb: 1\n", "in.yaml:2: not valid YAML: while parsing a flow sequence"),
        ("a: *hunter2\n", "in.yaml:1: an alias has no anchor"),
        ("a: &a [*a]\n", "an alias has no anchor"),
        ("a: !hunter2 x\n", "tags are not supported"),
        ("a: {{ hunter2 }}\n", "template left unfilled"),
        ("a: {<<: 1}\n", "<< takes a mapping"),
        ("a: hunter2\x00\n", "control character"),
    ],
)
def test_an_error_gives_the_place_and_not_the_text(text, message):
    with pytest.raises(InputError) as caught:
        load(text)
    assert message in str(caught.value)
    assert "hunter2" not in str(caught.value)


def bomb(seed, levels):
    rows = [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 10)}]" for n in range(1, levels)]
    return "\n".join([f"a0: &a0 {seed}", *rows])


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#" * (loader.MAX_CHARACTERS + 1), loader.MAX_CHARACTERS),
        ("[" * 40 + "]" * 40, loader.MAX_DEPTH),
        (bomb("x", 20), loader.MAX_VALUES),
        (bomb("x" * 10_000, 20), loader.MAX_EXPANDED_CHARACTERS),
    ],
    ids=["size", "depth", "values", "characters"],
)
def test_input_past_a_limit_is_refused(text, limit):
    with pytest.raises(InputError, match=f"limit of {limit} "):
        load(text)
