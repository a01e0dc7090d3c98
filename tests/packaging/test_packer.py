"""The Packer template, with real Packer. Only its Amazon source is replaced."""

import shutil

import pytest

from rigs import artefacts, packer
from rigs.cache import REPOSITORY
from rigs.container import bootstrap_call, mime, node_config, script
from rigs.tree import document

TEMPLATE = REPOSITORY / "packaging/packer"
REQUIRED = ["-var=kubernetes_version=1.32", "-var=rpm=nodeprep.rpm"]


@pytest.fixture
def template(tmp_path):
    copy = shutil.copytree(TEMPLATE, tmp_path / "template")
    (copy / "amazon.pkr.hcl").write_text(packer.NULL_SOURCE)
    build = copy / "build.pkr.hcl"
    build.write_text(build.read_text().replace("source.amazon-ebs.eks", "source.null.eks"))
    return copy


def build_in(boot, image, template):
    # As on EC2, the builder boots with cloud-init and no user-data.
    node = boot(image, nodeprep=False, cloud_init=True, binds_ro=[packer.prefix()])
    for path in template.rglob("*.*"):
        if path.is_file():
            node.write(f"/run/template/{path.relative_to(template)}", path.read_bytes())
    node.run(["rpm", "--install", artefacts.upload(node, artefacts.base_system_rpm())])
    rpm = artefacts.upload(node, artefacts.built("rpm"))
    packer.start_sshd(node)
    options = [REQUIRED[0], f"-var=rpm={rpm}", "/run/template"]
    program = packer.prefix() / "bin/packer"
    node.run([program, "validate", *options], env=packer.QUIET)
    return node, node.run([program, "build", *options], env=packer.QUIET, check=False, timeout=600)


@pytest.mark.parametrize("check", [["fmt", "-check", "-diff"], ["validate", "-syntax-only"]])
def test_the_whole_template_is_well_formed(check):
    done = packer.packer(*check, TEMPLATE)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    ("family", "architecture", "chosen"),
    [
        ("al2", "x86_64", ["amazon-eks-node-1.32-v*", "m6i.large"]),
        ("al2", "arm64", ["amazon-eks-arm64-node-1.32-v*", "m7g.large"]),
        ("al2023", "x86_64", ["amazon-eks-node-al2023-x86_64-standard-1.32-v*", "m6i.large"]),
        ("al2023", "arm64", ["amazon-eks-node-al2023-arm64-standard-1.32-v*", "m7g.large"]),
    ],
)
def test_the_source_image_follows_the_variables(family, architecture, chosen):
    options = [*REQUIRED, f"-var=family={family}", f"-var=architecture={architecture}"]
    expression = "[local.source_image, local.instance_type]"
    assert packer.evaluate(expression, TEMPLATE / "variables.pkr.hcl", *options) == chosen


@pytest.mark.parametrize("image", [pytest.param("final", marks=pytest.mark.soak), "nodeadm"])
def test_the_sealed_image_joins_as_a_new_instance(boot, template, image):
    builder, build = build_in(boot, image, template)
    assert build.returncode == 0, build.stdout + build.stderr
    builder_id = builder.imds.values["instance-id"]
    assert (
        builder.out(f"grep -rls {builder_id} /etc /var/lib/nodeprep* /var/lib/cloud/[d-i]*; :")
        == ""
    )
    assert not builder.exists("/home/ec2-user/nodeprep-build")
    sealed = builder.keep_image()

    try:
        node = boot(sealed, nodeprep=False, real_kubelet=True, start=False)
        node.new_instance(mime(node_config() if image == "nodeadm" else script(bootstrap_call())))
        assert node.imds.values["instance-id"] != builder_id
        assert node.registered().labels["example.com/life-cycle"] == "on-demand"
        assert node.out("cat /proc/sys/net/core/somaxconn") == "8192"
        # What the build applied is neither undone nor looked after.
        assert "SystemMaxUse" in node.read("/etc/systemd/journald.conf.d/size.conf")
        assert "size.conf" not in node.out("nodeprep plan --check")
        node.shutdown()
    finally:
        sealed.destroy()


@pytest.mark.soak
def test_bad_configuration_for_the_nodes_fails_the_build(boot, template):
    (template / "config.d/20-typo.yaml").write_text(document({"sysclt": {}}))
    _, build = build_in(boot, "nodeadm", template)
    assert build.returncode != 0
    assert "20-typo.yaml" in build.stdout and "did you mean 'sysctl'" in build.stdout
