"""The single file, on Pythons that have nothing else installed."""

import hashlib
import json
import shutil
import subprocess
import sys

import pytest

from nodeprep.version import VERSION
from rigs import artefacts, main_job, pythons, soak
from rigs.tree import Root, document

VERSIONS = ["3.7", "3.9", pythons.newest()]
if soak.SOAK:
    VERSIONS += ["3.8", "3.10", "3.11", "3.12"]
IMPORT_ALL = """
import importlib, pkgutil, sys
sys.path.append(sys.argv[1] + "/bundle")
import nodeprep, requests, tenacity, tomli, tomli_w, urllib3, yaml
for module in pkgutil.walk_packages(nodeprep.__path__, "nodeprep."):
    try:
        module.name.endswith("__main__") or importlib.import_module(module.name)
    except Exception as error:
        assert "tree" in str(error) and "sitter" in str(error), (module.name, error)
print(requests.certs.where(), urllib3.__version__)
"""


def run_bare(version, *words, file=None):
    """-S keeps out whatever that Python has in site-packages."""
    command = [pythons.executable(version), "-IS", file or artefacts.built("pyz"), *words]
    return subprocess.run(command, capture_output=True, text=True)


def test_it_is_the_same_from_another_folder_python_and_umask(tmp_path):
    tree = shutil.copytree(artefacts.sources(), tmp_path / "elsewhere", symlinks=True)
    subprocess.run(f"chmod -R go= {tree} && find {tree} -exec touch {{}} +", shell=True, check=True)
    again = artefacts.build("pyz", tree, tmp_path / "dist", python=pythons.executable("3.9"))
    checksum = hashlib.sha256(artefacts.built("pyz").read_bytes()).hexdigest()
    assert (again.parent / "nodeprep.pyz.sha256").read_text() == f"{checksum}  nodeprep.pyz\n"


def test_a_wheel_that_differs_from_its_pin_is_never_bundled(tmp_path):
    wheels = shutil.copytree(artefacts.wheels(), tmp_path / "wheels")
    with open(next(wheels.glob("idna-*")), "ab") as wheel:
        wheel.write(b"\0")
    command = [sys.executable, artefacts.sources() / "packaging/assemble.py", "tree"]
    command += [f"--wheels={wheels}", f"--output={tmp_path / 'tree'}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1 and "no wheel of idna" in done.stderr


@pytest.mark.parametrize("version", VERSIONS)
def test_it_runs_without_being_installed(tmp_path, version):
    root = Root(tmp_path)
    root.input.write_text(document({"files": main_job.SPEC["files"]}))
    done = run_bare(version, "apply", "--json", "--root", root.path, "-c", root.input)
    assert json.loads(done.stdout)["ok"], done.stderr
    assert (root / "/etc/example.conf").read_text() == "key=value\n"

    command = [pythons.executable(version), "-IS", "-c", IMPORT_ALL, artefacts.built("pyz")]
    trusted, urllib3 = subprocess.check_output(command, text=True).split()
    assert trusted.startswith("/etc/") and urllib3.startswith("1.")


def test_a_command_that_needs_compiled_code_says_what_to_install(tmp_path):
    (tmp_path / "user-data").write_text("#!/bin/bash\n/etc/eks/bootstrap.sh demo\n")
    done = run_bare("3.7", "inspect", tmp_path / "user-data")
    assert done.returncode != 0
    assert "tree-sitter-bash" in done.stderr and "install" in done.stderr
    assert "Traceback" not in done.stderr

    # This Python has it.
    command = [sys.executable, artefacts.built("pyz"), "inspect", tmp_path / "user-data"]
    assert "demo" in subprocess.check_output(command, text=True)


@pytest.mark.parametrize("version", ["3.7", "3.9"])
def test_it_installs_itself_and_does_the_main_job(boot, version):
    python = str(pythons.executable(version))
    node = boot("mv", nodeprep=False, cloud_init=True, binds_ro=[pythons.prefix(version)])
    file = artefacts.upload(node, artefacts.built("pyz"))
    node.run(f"umask 077; {python} {file} install --hook-bootstrap")
    node.run("test -f /run/xtables.lock")
    compiled, modules = main_job.modules_compiled_by(node, python)
    assert compiled == modules > 100
    before = node.snapshot()
    assert json.loads(node.out(f"{python} {file} install --hook-bootstrap --json"))["changed"] == 0
    assert before.changes(node.snapshot()) == []

    node.run(["rm", file])
    assert f"python{version} -IS" in node.out("head -n 1 /usr/bin/nodeprep")
    main_job.check_main_job(node)
    # systemd-python is missing here.
    assert "file:/etc/example.conf" in node.journal("NODEPREP_STEP=file:/etc/example.conf")
    assert node.out("find /usr/bin/nodeprep /usr/lib/nodeprep ! -perm -o=r") == ""


def test_it_lays_out_what_the_rpm_does_upgrades_and_removes_itself(boot):
    node = boot("final", nodeprep=False)
    stock = node.snapshot(ignore=["/root/*", "/var/lib/nodeprep*"])
    # Downloaded to the very place of the launcher.
    node.write("/usr/bin/nodeprep", artefacts.built("pyz").read_bytes())
    node.run("nodeprep install --hook-bootstrap")
    listed = subprocess.check_output(["rpm", "-qlp", artefacts.built("rpm")], text=True).split()
    node.run(["stat", *[path for path in listed if path.startswith("/usr/")]])
    file = artefacts.upload(node, artefacts.built("pyz"))
    for program in ("nodeprep", file):
        main_job.check_ignores_the_callers_python_settings(node, program)
    imports = node.run(f"python3 -Iv {file} --version").stderr
    assert "code object from '/usr/lib/nodeprep/" in imports

    node.run("echo 'raise SystemExit(9)' > $(echo /usr/lib/nodeprep/*/nodeprep/version.py)")
    node.run(f"{file} install --hook-bootstrap")
    assert node.out("nodeprep --version") == f"nodeprep {VERSION}"

    node.run([artefacts.upload(node, artefacts.next_release("pyz")), "install"])
    assert node.out("nodeprep --version") == "nodeprep 99.0.0"
    assert node.out(f"find /usr/lib/nodeprep -name '{VERSION}-*'") == ""
    assert "nodeprep" in node.read("/etc/eks/bootstrap.sh")

    node.run("nodeprep uninstall")
    assert stock.differences(node.snapshot(ignore=["/root/*", "/var/lib/nodeprep*"])) == []


def test_a_launcher_that_it_did_not_write_is_kept(tmp_path):
    root = Root(tmp_path)
    root.write("/usr/bin/nodeprep", "#!/bin/sh\nexec my-nodeprep\n", 0o755)
    done = run_bare("3.9", "install", "--root", root.path)
    assert done.returncode == 1 and "move it away" in done.stderr
    assert (root / "/usr/bin/nodeprep").read_text() == "#!/bin/sh\nexec my-nodeprep\n"
    assert not (root / "/usr/lib/nodeprep").exists()
