"""Every example of docs/recipes.md, on a directory tree."""

import pytest

from rigs import recipes
from rigs.tree import Root
from rigs.web import Web


@pytest.mark.parametrize(
    "title", [t for t, text in recipes.EXAMPLES.items() if "kind:" not in text]
)
def test_example_applies_and_replays(tmp_path, title):
    root = Root(tmp_path)
    with Web(recipes.downloads()) as web:
        example = recipes.runnable(title, web.url)
        assert root.apply(example).steps
    assert root.apply(example).report["changed"] == 0
