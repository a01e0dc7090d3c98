import json
import re
import runpy

import jsonschema
import pytest
import yaml

from nodeprep.config.loader import load_documents
from nodeprep.steps.assembly import assemble
from rigs.cache import REPOSITORY
from rigs.tree import HEADER, nodeprep

PAGE = REPOSITORY / "docs/configuration.md"


@pytest.fixture(scope="module")
def validator():
    schema = json.loads(nodeprep("schema").stdout)
    jsonschema.Draft7Validator.check_schema(schema)
    return jsonschema.Draft7Validator(schema)


def test_the_reference_is_current():
    page = runpy.run_path(str(REPOSITORY / "tools/reference.py"))["page"]()
    assert PAGE.read_text(encoding="utf-8") == page, "run `make docs`"


def test_the_references_examples_fit_the_schema_and_are_accepted(validator):
    examples = re.findall(r"```yaml\n(spec:.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    assert len(examples) == len(validator.schema["properties"]["spec"]["properties"])
    # An example may cut a certificate or a checksum short.
    for example in (each for each in examples if "..." not in each):
        validator.validate(yaml.safe_load(HEADER + example))
        assert assemble(load_documents(HEADER + example, "example"))[0]


@pytest.mark.parametrize(
    "spec",
    [
        "{Files: []}",
        "{files: [{content: a}]}",
        "{files: [{path: relative, content: a}]}",
        "{files: [{path: /a, content: a, mode: rwx}]}",
        "{units: [{name: a, state: running}]}",
        "{lockFiles: /run/a}",
    ],
)
def test_the_schema_finds_mistakes(validator, spec):
    assert not validator.is_valid(yaml.safe_load(f"{HEADER}spec: {spec}"))
