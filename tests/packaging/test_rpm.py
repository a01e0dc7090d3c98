"""The RPM, with real rpmbuild, rpmlint and rpm."""

import re
import subprocess

import pytest

from nodeprep.version import VERSION
from rigs import artefacts, main_job
from rigs.cache import REPOSITORY
from rigs.container import CIDR, bootstrap_call, mime, node_config, script

# What `rpm --showrc` lists in Amazon Linux 2's rpm 4.11, as far as a noarch package can need it.
OLD_RPM_FEATURES = {"CompressedFileNames", "FileDigests", "PayloadFilesHavePrefix"}


def query(*options):
    command = ["rpm", "--query", "--package", *options, artefacts.built("rpm")]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def files_named_nodeprep(node, *folders):
    return node.out(["find", *folders, "-xdev", "-name", "*nodeprep*"]).split()


def test_rpmlint_finds_nothing():
    command = ["rpmlint", "--strict", "--rpmlintrc", REPOSITORY / "packaging/rpmlintrc"]
    done = subprocess.run([*command, artefacts.built("rpm")], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert " 0 errors, 0 warnings" in done.stdout


def test_it_asks_nothing_that_amazon_linux_2_lacks():
    assert query("--queryformat", "%{ARCH} %{PAYLOADCOMPRESSOR}") == "noarch gzip"
    required = {line.split()[0] for line in query("--requires").splitlines()}
    features = {f"rpmlib({name})" for name in OLD_RPM_FEATURES}
    assert required - features == {"/bin/sh", "python3", "systemd"}
    assert not re.search(r"\.(so|pyc)$|cacert\.pem", query("--list"), re.M)


def test_each_bundled_library_is_declared_with_its_licence():
    pins = [(name, version) for name, version, _ in artefacts.assemble.pins()]
    declared = re.findall(r"bundled\(python3dist\((.+)\)\) = (.+)", query("--provides"))
    assert sorted(declared) == sorted((name.lower(), version) for name, version in pins)
    licences = {f"/usr/share/licenses/nodeprep/{name}-{version}" for name, version in pins}
    assert licences <= set(query("--licensefiles").split())


def test_install_upgrade_and_removal(boot):
    node = boot("mv", nodeprep=False, cloud_init=True)
    stock_script = node.read("/etc/eks/bootstrap.sh")
    before = node.snapshot()
    artefacts.install_rpm(node)
    after = node.snapshot()
    assert before.restarted(after) == []
    assert [path for path in before.written(after) if path.startswith("/etc/systemd")] == []
    assert node.read("/etc/eks/bootstrap.sh") == stock_script
    compiled, modules = main_job.modules_compiled_by(node, "python3")
    assert compiled == modules > 100
    main_job.check_ignores_the_callers_python_settings(node, "nodeprep")

    node.write("/etc/nodeprep/config.d/10.yaml", main_job.document({"labels": {"baked": "in"}}))
    node.run("nodeprep install --hook-bootstrap")
    main_job.check_main_job(node)
    node.run("rpm --verify nodeprep && test -f /run/xtables.lock")
    assert "kubelet.service is running" in node.run("nodeprep seal", check=False).stderr
    assert "file:/etc/example.conf" in node.journal("NODEPREP_STEP=file:/etc/example.conf")

    before = node.snapshot(ignore=["/usr/*", "/root/*", "/var/lib/rpm*"])
    artefacts.install_rpm(node, artefacts.next_release("rpm"))
    assert node.out("nodeprep --version") == "nodeprep 99.0.0"
    assert re.fullmatch(r"99\.0\.0-\w+", node.out("ls /usr/lib/nodeprep"))
    node.run(main_job.call())
    assert before.changes(node.snapshot(ignore=["/usr/*", "/root/*", "/var/lib/rpm*"])) == []
    assert "file:/etc/example.conf" in node.out("nodeprep plan")

    node.run("rpm --erase nodeprep")
    assert "nodeprep" not in node.read("/etc/eks/bootstrap.sh")
    assert files_named_nodeprep(node, "/usr") == []
    assert node.exists("/etc/nodeprep/config.d/10.yaml")
    node.reboot()
    assert node.kubelet().labels["baked"] == "in"


@pytest.mark.parametrize("image", ["final", "nodeadm"])
def test_removal_from_a_gated_image_leaves_one_that_joins(boot, image):
    node = boot(image, nodeprep=False, start=False)
    stock_script = node.read("/etc/eks/bootstrap.sh")
    # With no systemd running, as in a chroot.
    artefacts.install_rpm(node)
    node.run("nodeprep install --hook-bootstrap")
    node.write("/etc/nodeprep/config.d/10.yaml", main_job.document({"flies": []}))
    assert node.run("nodeprep apply", check=False).returncode == 2

    node.run("rpm --erase nodeprep")
    assert node.read("/etc/eks/bootstrap.sh") == stock_script
    assert files_named_nodeprep(node, "/usr", "/etc/systemd") == []
    node.set_user_data(mime(node_config() if image == "nodeadm" else script(main_job.call())))
    node.boot()
    assert node.active("kubelet")


def test_a_nodeadm_node_that_joined_through_the_hook_still_boots_after_removal(boot):
    node = boot("nodeadm", nodeprep=False, start=False)
    artefacts.install_rpm(node)
    node.run("nodeprep install --hook-bootstrap")
    node.set_user_data(script(bootstrap_call("--service-ipv4-cidr", CIDR)))
    node.boot()
    loaded = node.kubelet().loaded
    node.run("rpm --erase nodeprep")
    node.reboot()
    assert node.kubelet().loaded == loaded
    assert len(node.starts()) == 2


def test_only_compiled_libraries_are_taken_from_where_pip_puts_them(boot):
    node = boot("plain", nodeprep=False)
    artefacts.install_rpm(node)
    folder = node.out("python3 -c 'import site; print(site.getsitepackages()[0])'")
    assert folder.startswith("/usr/local/")
    for name in ("yaml", "sitecustomize", "tree_sitter", "tree_sitter_bash"):
        node.write(f"{folder}/{name}.py", f"raise SystemExit('the system has {name}')\n")
    node.run("nodeprep plan -c -", input=main_job.document({}))
    inspected = node.run("nodeprep inspect -", input=script(main_job.call()), check=False)
    assert inspected.stderr.startswith("the system has tree_sitter")


def test_it_takes_over_from_the_single_file_and_is_then_left_alone(boot):
    node = boot("final", nodeprep=False)
    single_file = artefacts.upload(node, artefacts.next_release("pyz"))
    node.run(f"python3 {single_file} install --hook-bootstrap")
    artefacts.install_rpm(node)
    assert re.fullmatch(rf"{VERSION}-\w+", node.out("ls /usr/lib/nodeprep"))

    assert "the RPM provides it, in another build" in node.out(f"python3 {single_file} install")
    node.run(f"python3 {single_file} uninstall && rpm --verify nodeprep")
    assert node.out("nodeprep --version") == f"nodeprep {VERSION}"
