"""What nodeadm can decode. The verdicts follow the real one's reader, v20260724."""

import base64
import gzip

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeprep.cluster.stock_reader import why_undecodable
from nodeprep.userdata.documents import find_documents

BODY = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n  cluster:\n    name: demo\n"
INDENTED = "".join("  " + line for line in BODY.splitlines(keepends=True))
TYPE = "Content-Type: application/node.eks.aws"
ENVIRONMENT = BODY + "  instance: {environment: {default: {A: %s}}}\n"


def mime(body=BODY, header=TYPE, boundary='"B"', before="", end="--B--\n"):
    top = f"MIME-Version: 1.0\nContent-Type: multipart/mixed; boundary={boundary}\n\n"
    return f"{top}{before}--B\n{header}\n\n{body}\n{end}"


def b64(data):
    return base64.b64encode(data if isinstance(data, bytes) else data.encode()).decode()


READ = {
    "plain": BODY,
    "a comment and a marker first": "# c\n---\n" + BODY,
    "a comment that names MIME": "# from our multipart/mixed user-data\n" + BODY,
    "all indented": INDENTED,
    "a byte order mark": "\ufeff" + BODY,
    "a bad second document": BODY + "---\n[",
    "a CA on two lines": BODY + "    certificateAuthority: |\n      AAAA\n      AAAA\n",
    "a quoted n": ENVIRONMENT % "'n'",
    "a version": ENVIRONMENT % "1.2.3",
    "mime": mime(),
    "mime with CRLF": mime().replace("\n", "\r\n"),
    "a bare boundary": mime(boundary="B"),
    "a charset": mime(header=TYPE + '; charset="us-ascii"'),
    "a last semicolon": mime(header=TYPE + ";"),
    "eksctl's second header": mime(header=TYPE + '\nContent-Type: charset="us-ascii"'),
    "text after the end": mime(end="--B--\nmore\n"),
    "an open boundary at the end": mime(end="--B\n"),
    "an empty part of no type": mime(before="--B\n\n"),
    "a part in base64 and gzip": mime(b64(gzip.compress(BODY.encode()))),
}
NOT_READ = {
    "nothing": "",
    "an empty first document": "---\n# c\n---\n" + BODY,
    "a margin on all lines but the first": INDENTED.lstrip(),
    "a folded CA": BODY + "    certificateAuthority: >-\n      AAAA\n      AAAA\n",
    "a bare n": ENVIRONMENT % "n",
    "a name that is a number": BODY.replace("demo", "1e3"),
    "metadata as text": BODY + "metadata: demo\n",
    "no closing boundary": mime(end=""),
    "a backslash after the closing boundary": mime(end="--B--\\\n"),
    "mixed line ends": mime().replace("--B\n", "--B\r\n"),
    "slashes in a bare boundary": mime(boundary="//").replace("--B", "--//"),
    "no semicolon": mime(header=TYPE + ' charset="us-ascii"'),
    "a blank line above the header": mime(header="\n" + TYPE),
    "no blank line below the top": mime().replace('"B"\n\n', '"B"\n'),
    "another part's bad type": mime(before="--B\nContent-Type: text/plain; charset\n\nx\n"),
    "another part without headers": mime(before="--B\n#!/bin/sh\necho\n"),
    "a doubled boundary": mime(before="--B\n"),
    "another NodeConfig part that is empty": mime(before=f"--B\n{TYPE}\n\n\n"),
    "a NodePrep under its type": mime(before=f"--B\n{TYPE}\n\nkind: NodePrep\n"),
    "base64 twice": mime(b64(b64(BODY))),
    "indented base64": mime("  " + b64(BODY)),
}


@pytest.mark.parametrize("name", READ)
def test_what_nodeadm_reads(name):
    assert why_undecodable(READ[name].encode()) == ""


@pytest.mark.parametrize("name", NOT_READ)
def test_what_nodeadm_fails_on(name):
    assert why_undecodable(NOT_READ[name].encode())


@pytest.mark.parametrize(("boundary", "is_native"), [('"//"', True), ("//", False)])
def test_nodeprep_supplies_a_config_that_nodeadm_cannot_decode(boundary, is_native):
    data = mime(boundary=boundary).replace("--B", "--//").encode()
    found = find_documents(data, "user-data", user_data=True)
    assert [each.native for each in found.documents] == [is_native]
    assert bool(found.notices) != is_native


def test_only_user_data_may_be_wrapped_whole():
    for data in (b64(BODY).encode(), gzip.compress(mime().encode())):
        assert why_undecodable(data) == ""
        assert why_undecodable(data, is_file=True)


@given(st.sampled_from(sorted(READ.values())), st.integers(0, 300), st.binary(max_size=4))
def test_damage_never_raises(text, place, junk):
    data = text.encode()
    why_undecodable(data[:place] + junk + data[place + 1 :])
    why_undecodable(data[:place])
