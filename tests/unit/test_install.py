"""`install` and `uninstall` on a tree, and the hook's line in a real shell."""

import subprocess

import pytest

from nodeprep.engine import ledger
from nodeprep.handoff import hook, slots
from nodeprep.steps import proxy
from rigs.tree import Root

SCRIPT = "/etc/eks/bootstrap.sh"
DISKS = "/usr/bin/setup-local-disks"
STOCK = '#!/usr/bin/env bash\n\nset -o errexit\necho stock "$@"\n'
WANTS = "/etc/systemd/system/multi-user.target.wants"


@pytest.fixture
def root(tmp_path):
    root = Root(tmp_path)
    (root / WANTS).mkdir(parents=True)
    root.write(SCRIPT, STOCK, 0o750)
    root.write(DISKS, STOCK, 0o755)
    return root


def install(root, *options, status=0):
    return root.run("install", None, *options, status=status)


def test_install_twice_and_uninstall(root):
    stock = root.state()
    install(root, "--hook-bootstrap")
    for path in (SCRIPT, DISKS):
        lines = (root / path).read_text().splitlines(keepends=True)
        assert hook.MARK in lines.pop(1) and "".join(lines) == STOCK
    assert (root / f"{WANTS}/nodeprep-late.service").is_symlink()
    installed = root.state(identity=True)
    assert install(root, "--hook-bootstrap").report["changed"] == 0
    assert install(root).report["changed"] == 0
    assert root.state(identity=True) == installed
    root.run("uninstall")
    assert root.state() == stock
    assert root.run("uninstall").report["changed"] == 0


def test_uninstall_leaves_nodeadm_its_proxy(root):
    root.write("/usr/bin/nodeadm", "", 0o755)
    install(root)
    root.write(proxy.ENVIRONMENT_FILE, "https_proxy=http://proxy:3128\n")
    root.run("uninstall")
    for path in slots.NODEADM_DROP_INS:
        assert proxy.ENVIRONMENT_FILE in (root / path).read_text()


def test_the_hook_is_opt_in_and_users_patches_outlast_it(root):
    install(root)
    assert (root / SCRIPT).read_text() == STOCK
    install(root, "--hook-bootstrap")
    root.write(SCRIPT, (root / SCRIPT).read_text() + "echo patched\n")
    root.run("uninstall")
    assert (root / SCRIPT).read_text() == STOCK + "echo patched\n"


def test_a_nodeadm_image_without_a_stub_gets_one_to_call(root):
    (root / SCRIPT).unlink()
    root.write("/usr/bin/nodeadm", "")
    stock = root.state()
    install(root, "--hook-bootstrap")
    assert hook.MARK in (root / SCRIPT).read_text() and (root / SCRIPT).stat().st_mode & 0o111
    assert (root / "/etc/systemd/system/nodeadm-run.service.d/05-nodeprep-gate.conf").exists()
    root.run("uninstall")
    assert root.state() == stock


def test_what_cannot_be_hooked(root):
    root.write(SCRIPT, "#!/usr/bin/python3\n")
    assert "not a shell script" in install(root, "--hook-bootstrap", status=1).stderr
    (root / SCRIPT).unlink()
    assert "has neither" in install(root, "--hook-bootstrap", status=2).stderr


def test_install_leaves_what_the_inputs_own(root):
    root.apply({"files": [{"path": "/etc/a", "content": "a"}]})
    install(root)
    root.run("uninstall")
    assert root.apply().with_status("unchanged") == ["file:/etc/a"]


def test_uninstall_needs_no_readable_records(root):
    install(root, "--hook-bootstrap")
    root.write(ledger.PATH, "damaged")
    root.run("uninstall")
    assert (root / SCRIPT).read_text() == STOCK


@pytest.mark.parametrize(
    ("command", "printed"),
    [
        ("./script a 'b c'; echo $?", "nodeprep bootstrap 3\n7\n"),
        ("sh -eu script a; echo $?", "nodeprep bootstrap 2\n7\n"),
        ("source script a; echo $?", "nodeprep bootstrap 2\n7\n"),
        ("INSIDE=1 ./script a", "stock a\n"),
        ("rm program; ./script a", "stock a\n"),
    ],
)
def test_the_line(tmp_path, command, printed):
    line = hook.line_for("./program", "bootstrap", unless_set="INSIDE")
    program = '#!/bin/sh\necho "nodeprep $1 $#"; exit 7\n'
    for name, text in {"script": hook.with_hook(STOCK, line), "program": program}.items():
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    command = command.replace("source script", "source ./script")
    assert subprocess.check_output(["bash", "-c", command], cwd=tmp_path, text=True) == printed
