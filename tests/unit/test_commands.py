"""What commands, packages and labels refuse, and how dpkg's status is read."""

import pytest

from nodeprep.host.machine import Host
from nodeprep.host.packages import Apt
from rigs.tree import Root

STATUS = """\
Package: mawk
Status: install ok installed
Architecture: amd64
Version: 1:1.3-4
Provides: awk, other (= 2)

Package: removed
Status: deinstall ok config-files
Provides: gone
Description: mentions lvm2
 Package: lvm2

Package: half
Status: install ok half-configured

Package: held
Status: hold ok installed
Depends: gone
"""


def command(**keys):
    return {"commands": [{"name": "a", "run": "true", **keys}]}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (command(), "add `creates: PATH`, `unless: COMMAND`, or `once: instance`"),
        (command(once="always"), "one of instance, boot, change"),
        (command(once="boot", run=" \n"), "is empty"),
        (command(unless=[]), "is empty"),
        (command(unless="#!/usr/bin/python3\nexit()"), "drop its #! line"),
        (command(once="boot", watch=["/a"]), "needs `once: change`"),
        (command(once="boot", run="x" * 100_001), "under `files`"),
        (command(once="boot", environment={"A=B": ""}), "a variable's name"),
        ({"packages": ["lvm2-"]}, "not the name of a package"),
        ({"packages": ["tool.rpm"]}, "not the name of a package"),
        ({"packages": ["lvm2 mdadm"]}, "a package's name"),
        ({"packages": ["lvm2", "lvm2=2"]}, "given twice"),
        ({"labels": {"node-role.kubernetes.io/worker": ""}}, "reserved"),
        ({"labels": {"a": {"default": "b"}}}, "one of `metadata` and `tag`"),
        ({"labels": {"a": {"tag": "A", "default": "b c"}}}, "up to 63 letters"),
        ({"labels": {"a": {"metadata": "../user-data"}}}, "a path under meta-data/"),
        ({"labels": {"a": {"metadata": "iam/security-credentials/node"}}}, "holds credentials"),
    ],
)
def test_bad_input(tmp_path, spec, message):
    said = Root(tmp_path).apply(spec, status=2).stderr
    assert message in said and "input.yaml:" in said


def test_nothing_runs_on_a_tree(tmp_path):
    spec = {**command(run=f"touch {tmp_path}/ran", once="boot"), "packages": ["lvm2"]}
    assert Root(tmp_path).apply(spec).with_status("skipped") == ["package:lvm2", "command:a"]
    assert not (tmp_path / "ran").exists()


def test_dpkg_status(tmp_path):
    root = Root(tmp_path)
    root.write("/var/lib/dpkg/status", STATUS)
    present = ["mawk", "mawk:amd64", "mawk=1:1.3-4", "awk", "other", "held"]
    absent = ["maw", "mawk:i386", "mawk=1.3", "awk=1", "removed", "gone", "lvm2", "half"]
    assert Apt(Host(str(root.path)), {}, print).missing(present + absent) == absent
