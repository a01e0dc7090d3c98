"""Documents are found in user-data however it is wrapped, and keep their lines."""

import base64
import gzip
import json
import os
import quopri
import subprocess
import sys

import pytest
import yaml

from nodeprep.config.errors import InputError
from nodeprep.userdata.documents import find_documents
from nodeprep.userdata.parts import read_user_data
from rigs.user_data import CONFIG, NODEPREP, indent, mime, script

PLAIN = f"{NODEPREP}---\n{CONFIG}"
MIME = mime(script("echo one"), NODEPREP, CONFIG)
EXPECTED = list(yaml.safe_load_all(PLAIN))
CONFIG_TYPE = "application/node.eks.aws"

WRAPPINGS = {
    "plain": str.encode,
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "cr": lambda text: text.replace("\n", "\r").encode(),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "two gzip members": lambda t: gzip.compress(t[:50].encode()) + gzip.compress(t[50:].encode()),
    "base64": lambda text: base64.b64encode(text.encode()),
    "base64 unpadded": lambda text: base64.b64encode(text.encode()).rstrip(b"="),
    "base64 of gzip": lambda text: base64.encodebytes(gzip.compress(text.encode())),
    "indented": lambda text: indent(text).encode(),
    "indented by tabs": lambda text: "".join("\t" + x for x in text.splitlines(True)).encode(),
    "indented and trimmed": lambda text: indent(text).strip().encode(),
    "all at once": lambda t: base64.b64encode(indent(t).replace("\n", "\r\n").encode("utf-8-sig")),
}


def documents(data, user_data=True):
    data = data if isinstance(data, bytes) else data.encode()
    return find_documents(data, "input", user_data=user_data).documents


def values(data):
    return [document.root.plain() for document in documents(data)]


def encoded(text):
    return base64.encodebytes(text if isinstance(text, bytes) else text.encode()).decode()


@pytest.mark.parametrize("wrapping", WRAPPINGS)
@pytest.mark.parametrize("text", [PLAIN, MIME], ids=["yaml", "mime"])
def test_any_wrapping_gives_the_same_documents_on_the_same_lines(text, wrapping):
    found = documents(WRAPPINGS[wrapping](text))
    assert [document.root.plain() for document in found] == EXPECTED
    line = text.split("\n").index("    name: demo") + 1
    assert found[1].root.get("spec", "cluster", "name").where.line == line


MIME_FORMS = {
    "no closing boundary": MIME.replace("--B--\n", ""),
    "a backslash after the closing boundary": MIME.replace("--B--", "--B--\\"),
    "no blank line after the headers": MIME.replace(f"{CONFIG_TYPE}\n\n", f"{CONFIG_TYPE}\n"),
    "no blank line before the first part": MIME.replace('"B"\n\n', '"B"\n'),
    "type before version": MIME.replace("MIME-Version: 1.0\n", "").replace(
        '"B"\n', '"B"\nMIME-Version: 1.0\n'
    ),
    "folded header": MIME.replace('; boundary="B"', ";\n\tboundary=B"),
    "letter case": MIME.replace(
        "Content-Type: multipart/mixed; b", "CONTENT-TYPE:Multipart/MIXED;B"
    ),
    "a second Content-Type": MIME.replace(CONFIG_TYPE, f'{CONFIG_TYPE}\nContent-Type: charset="x"'),
    "a semicolon in the boundary": mime(NODEPREP, CONFIG, boundary="a;b=c"),
    "a boundary that starts another line": mime(script("--Bx"), NODEPREP, CONFIG),
    "nested": mime(
        ('multipart/mixed; boundary="C"', mime(NODEPREP, boundary="C").split("\n\n", 1)[1]), CONFIG
    ),
    "a whole document as an encoded part": mime(
        (
            "application/x-gzip\nContent-Transfer-Encoding: base64",
            encoded(gzip.compress(MIME.encode())),
        )
    ),
    "base64 part": mime(
        NODEPREP, (f"{CONFIG_TYPE}\nContent-Transfer-Encoding: BASE64", encoded(CONFIG))
    ),
    "gzip part with no header": mime(
        NODEPREP, (CONFIG_TYPE, encoded(gzip.compress(CONFIG.encode())))
    ),
    "quoted-printable part": mime(
        NODEPREP,
        (
            f"{CONFIG_TYPE}\nContent-Transfer-Encoding: quoted-printable",
            quopri.encodestring(CONFIG.encode()).decode(),
        ),
    ),
    "json part": mime(NODEPREP, (CONFIG_TYPE, json.dumps(EXPECTED[1]))),
    "an unindented value in an indented template": indent(
        mime(NODEPREP, (CONFIG_TYPE, "@"))
    ).replace("    @", CONFIG),
}


@pytest.mark.parametrize("form", MIME_FORMS)
def test_mime_as_it_really_arrives(form):
    assert values(MIME_FORMS[form]) == EXPECTED


def test_a_binary_gzip_part_keeps_its_line_end_bytes():
    packed = gzip.compress(CONFIG.replace("\n", "\r\n").encode(), 0)
    assert values(mime((CONFIG_TYPE, "@")).encode().replace(b"@", packed)) == EXPECTED[1:]


def test_native_says_whether_stock_nodeadm_reads_the_document():
    def native(text):
        return [document.native for document in documents(text) if document.kind == "NodeConfig"]

    assert native(MIME) == native(CONFIG) == native(gzip.compress(MIME.encode())) == [True]
    assert native(f"{CONFIG}---\n{CONFIG}") == [True, False]
    assert native(mime(("text/plain", CONFIG))) == [False]
    assert native(MIME_FORMS["no closing boundary"]) == [False]


@pytest.mark.parametrize(
    "text",
    [
        script("cat > /etc/x.yaml <<EOF", CONFIG, "EOF"),
        f"cat > /etc/x.yaml <<EOF\n{CONFIG}EOF\n",
        "#cloud-config\nwrite_files:\n- path: /x\n  content: |\n" + indent(CONFIG),
        "",
        "hello",
        b"\x00\xff\x01binary",
        b"#!/bin/bash\n# caf\xe9\n",
    ],
)
def test_other_user_data_holds_no_documents(text):
    assert documents(text) == []


def test_a_damaged_part_of_another_kind_is_a_notice():
    text = mime(("text/x-shellscript\nContent-Transfer-Encoding: base64", "#!/bin/sh"), CONFIG)
    found = find_documents(text.encode(), "input", user_data=True)
    assert len(found.documents) == 1
    assert "is not base64" in found.notices[0]


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("<powershell>\nStart-Service x\n</powershell>\n", "Windows"),
        ("<persist>true</persist>\n<script>\necho\n</script>", "Windows"),
        ("version: 1.0\ntasks:\n- task: executeScript\n", "Windows"),
        (mime(("text/plain", "<powershell>\n</powershell>")), "Windows"),
        ('# nodes\n[settings]\n[settings.kubernetes]\ncluster-name = "a"\n', "Bottlerocket"),
        ('settings.kubernetes.cluster-name = "a"\n', "Bottlerocket"),
        (script("cat <<EOF", "[settings.kubernetes]", "EOF"), None),
    ],
)
def test_foreign_user_data_is_named(text, name):
    assert read_user_data(text.encode(), "input").foreign == name


@pytest.mark.parametrize(
    ("data", "user_data", "message"),
    [
        (gzip.compress(PLAIN.encode())[:-20], True, "input: the gzip data is cut short"),
        (gzip.compress(PLAIN.encode()) + b"more", True, "other data follows"),
        (b"\x1f\x8bnot gzip at all", True, "the gzip data is damaged"),
        (
            MIME.replace('; boundary="B"', ""),
            True,
            "input:1: the multipart header names no boundary",
        ),
        (MIME.replace('"B"', '"C"'), True, "no part opens with the header's boundary"),
        (MIME.replace("kind: NodeConfig", "kind: Nodeconfig"), True, "input:22: kind must be"),
        (CONFIG.replace("apiVersion", "apiversion"), True, "did you mean 'apiVersion'"),
        (NODEPREP.replace("v1", "v2"), True, "must be nodeprep/v1"),
        (NODEPREP.encode() + b"# caf\xe9\n", True, "input:5: holds a byte that is not UTF-8"),
        (mime((CONFIG_TYPE, encoded("a: [\n"))), True, "input (part 1, decoded):2: not valid YAML"),
        (MIME, False, "input:7: expected a NodePrep or NodeConfig document, found a script"),
        ("spec: {}\n", False, "lacks 'kind'"),
        ("- a\n", False, "found a list"),
        (" \n", False, "is empty"),
        ("<powershell></powershell>", False, "is Windows user-data"),
    ],
    ids=lambda value: "" if isinstance(value, bytes) else str(value)[-30:],
)
def test_bad_input_names_its_cause(data, user_data, message):
    with pytest.raises(InputError) as raised:
        documents(data, user_data)
    assert message in str(raised.value)


def test_a_replay_imports_nothing_heavy():
    program = (
        "import sys\n"
        "from nodeprep.userdata.documents import find_documents\n"
        "before = set(sys.modules)\n"
        "find_documents(sys.stdin.buffer.read(), 'input', user_data=True)\n"
        "print(*{'yaml', 'email', 'tree_sitter', 'gzip'} & set(sys.modules))\n"
    )
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(sys.path)}

    def imported(text):
        argv = [sys.executable, "-c", program]
        return subprocess.check_output(argv, input=text.encode(), env=environment).split()

    assert imported(mime(script("true"), "#cloud-config\nruncmd: [ls]")) == []
    assert imported(MIME) == [b"yaml"]
