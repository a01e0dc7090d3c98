"""File names and cloud-config values are read as cloud-init 19.3 and 22.2.2 read them."""

import pytest

from nodeprep.userdata.cloud_config import CloudConfig
from nodeprep.userdata.decoding import Decoder
from nodeprep.userdata.documents import Loader
from nodeprep.userdata.parts import read_user_data
from rigs.user_data import mime, script


def only_part(text):
    (part,) = read_user_data(text.encode(), "user-data").parts
    return part


def cloud_config(text):
    return CloudConfig(only_part(f"#cloud-config\n{text}\n"), Loader(), Decoder())


@pytest.mark.parametrize(
    ("headers", "name"),
    [
        ("", ""),
        ('; name="a.sh"', "a.sh"),
        ('; name="a.sh"\nContent-Disposition: attachment; filename="b.sh"', "b.sh"),
        (
            '\nContent-Disposition: attachment; filename="/opt/my set-up(1).sh"',
            "_opt_myset-up(1).sh",
        ),
    ],
)
def test_a_scripts_file_name(headers, name):
    assert only_part(mime(("text/x-shellscript" + headers, script("ls")))).filename == name


@pytest.mark.parametrize(
    ("encoding", "text"),
    [("b64", "ls\n"), ("' Base64'", "ls\n"), ("base-64", "bHMK"), ("text/plain", "bHMK")],
)
def test_only_known_encodings_are_decoded(encoding, text):
    (file,) = cloud_config(
        f"write_files: [{{path: /a, encoding: {encoding}, content: bHMK}}]"
    ).files
    assert file.content.text == text


@pytest.mark.parametrize(
    ("value", "appends"), [("true", True), ("'true'", True), ("1", True), ("'no'", False)]
)
def test_append_may_be_quoted(value, appends):
    (file,) = cloud_config(f"write_files: [{{path: /a, append: {value}}}]").files
    assert file.appends is appends


@pytest.mark.parametrize(
    ("entry", "refused"), [("true", True), ("5", True), ("'true'", False), ("[sleep, 5]", False)]
)
def test_a_command_must_be_text_or_a_list(entry, refused):
    assert bool(cloud_config(f"runcmd: [ls, {entry}]").problems) is refused
