"""Every rule of `nodeprep lint` has a sample that trips it, and a near miss that doesn't."""

import base64
import gzip
import re
import shlex

import pytest
import yaml

from rigs.cache import REPOSITORY
from rigs.tree import nodeprep
from rigs.user_data import (
    BOOTSTRAP,
    CA,
    CALL,
    CIDR,
    CONFIG,
    CONFIG_HEAD,
    ENDPOINT,
    KUBELET_JSON,
    NODEPREP,
    READS_SHELL,
    indent,
    kubelet,
    mime,
    outside_samples,
    run,
    script,
)

__test__ = READS_SHELL

ARGS = f"{CALL} --kubelet-extra-args"
PARTS = mime(CONFIG, script("true"))
PROXY = "echo HTTPS_PROXY=http://proxy.example.com:3128 > /etc/environment"
UNIT = "printf '[Unit]\\nAfter=%s\\n' {} > /etc/systemd/system/a.service; systemctl start a"
MOUNT = "mountpoint -q /var/lib/containerd || mount /dev/xvdb /var/lib/containerd"
RUNCMD = "#cloud-config\nruncmd:\n- {}\n"
WRITTEN = '#cloud-config\nruncmd: [/s]\nwrite_files: [{{path: /s, content: "#!/bin/sh{}true"}}]\n'
TAINT = "--register-with-taints="
LISTED = CONFIG_HEAD + "  kubelet: {config: {registerWithTaints: [{key: KEY, effect: NoExecute}]}}"


def line(bad, good):
    return script(bad), script(good)


def named(name):
    return f'text/x-shellscript\nContent-Disposition: attachment; filename="{name}"', script("ls")


# (rule, the sample, its near miss), and then the image if it has to be named.
SAMPLES = [
    ("wrong-image", script(CALL), script("nodeprep bootstrap demo"), "al2023"),
    ("wrong-image", CONFIG, script(CALL), "al2"),
    ("wrong-image", "<powershell></powershell>", CONFIG, "al2023"),
    ("wrong-image", mime(CONFIG, script(CALL)), mime(CONFIG, script(f"echo {CALL}"))),
    ("wrong-image-file", *line(f"echo {{}} > {KUBELET_JSON}", f"echo {KUBELET_JSON}"), "al2023"),
    ("two-calls", *line(f"{CALL}\n{CALL}", f"if x; then {CALL}; else {CALL} ; fi")),
    ("two-calls", *line(f"{CALL}\n{CALL}", f"nodeprep install --hook-bootstrap\n{CALL}\n{CALL}")),
    ("two-calls", *line(f"x && {CALL}\n{CALL}", f"for i in 1 2; do {CALL} && break; done")),
    ("two-clusters", mime(CONFIG, CONFIG.replace("demo", "other")), mime(CONFIG, CONFIG)),
    ("nodeadm-init", *line("/usr/bin/nodeadm init", "nodeadm config check")),
    ("deadlock", *line("systemctl start nodeadm-run", "systemctl start --no-block nodeadm-run")),
    ("deadlock", *line("cloud-init status --wait", "cloud-init status --wait &")),
    ("deadlock", *line(UNIT.format("cloud-final.service"), UNIT.format("network-online.target"))),
    ("deadlock", "#cloud-boothook\n" + UNIT.format("network-online.target"), "#cloud-boothook\nls"),
    (
        "deadlock",
        *line("until systemctl is-active kubelet; do :; done", "systemctl is-active kubelet"),
        "al2023",
    ),
    ("flag-equals-value", *line(f"{CALL} --use-max-pods=false", f"{ARGS} --max-pods=9")),
    (
        "flag-equals-value",
        *line(f"{BOOTSTRAP} --ip-family=$(x) demo", f"{BOOTSTRAP} --ip-family $(x) demo"),
    ),
    (
        "unknown-flag",
        *line(f"{BOOTSTRAP} --max-pods 9 demo", f"{BOOTSTRAP} --use-max-pods true demo"),
    ),
    ("dropped-word", *line(f"{CALL} extra", f"{CALL} $(extra)")),
    ("repeated-flag", *line(f"{ARGS} --v=1 --kubelet-extra-args --v=2", f"{ARGS} '--v=1 --v=2'")),
    ("missing-value", *line(ARGS, f"{ARGS} ''")),
    ("missing-name", *line(f"N=; {BOOTSTRAP} $N", f"{BOOTSTRAP} $N")),
    ("help-flag", *line(f"{CALL} --help", f"{ARGS} --help")),
    ("odd-switch", *line(f"{CALL} --use-max-pods True", f"{CALL} --use-max-pods true")),
    ("bad-name", CONFIG.replace("demo", "a,b"), CONFIG.replace("demo", "a_b")),
    ("bad-endpoint", CONFIG.replace("https://", ""), CONFIG.replace(ENDPOINT, f"{ENDPOINT}:443")),
    ("bad-ca", CONFIG.replace(CA, CA[:80]), CONFIG.replace(CA, "${ca}")),
    ("bad-ca", *line(CALL.replace(CA, "Zm9v"), CALL.replace(CA, "$(x)"))),
    ("bad-cidr", CONFIG.replace(CIDR, "10.100.0.0"), CONFIG.replace(CIDR, "fd00::/108")),
    ("bad-value", *line(f"{CALL} --local-disks raid5", f"{CALL} --local-disks raid10")),
    (
        "bad-toml",
        CONFIG + "  containerd: {config: 'a ='}",
        CONFIG + "  containerd: {config: a = 1}",
    ),
    ("bad-kubelet-flag", kubelet("max-pods=9"), kubelet("--max-pods 9")),
    (
        "bad-label",
        kubelet("--node-labels=node-role.kubernetes.io/a="),
        kubelet("--node-labels=node.kubernetes.io/a="),
    ),
    (
        "bad-label",
        *line(f'{ARGS} "--node-labels=k8s.io/a=b,z=$(x)"', f'{ARGS} "--node-labels=z=$(x)"'),
    ),
    ("bad-taint", kubelet(f"{TAINT}a=b:Never"), kubelet(f"{TAINT}a:NoExecute")),
    (
        "wiped-taints",
        kubelet(f"{TAINT}a:NoExecute", f"{TAINT}b:NoExecute"),
        kubelet(f"{TAINT}a:NoExecute", f"{TAINT}a:NoExecute,b:NoExecute"),
    ),
    (
        "wiped-taints",
        *line(
            f"{ARGS} '{TAINT}a:NoExecute {TAINT}b:NoExecute'",
            f"{ARGS} '--node-labels=a=1 --node-labels=b=1'",
        ),
    ),
    (
        "wiped-taints",
        *(mime(kubelet(f"{TAINT}a:NoExecute"), LISTED.replace("KEY", k)) for k in "ba"),
    ),
    (
        "missing-field",
        kubelet("--v=2", base=CONFIG_HEAD),
        mime(kubelet("--v=2", base=CONFIG_HEAD), CONFIG),
    ),
    ("miscased-field", CONFIG + "  Kubelet: {}\n", CONFIG + "  kubelet: {}\n"),
    (
        "unknown-field",
        CONFIG + "  kubelet: {flag: []}\n",
        CONFIG + "  kubelet: {config: {flag: 1}}\n",
    ),
    (
        "wrong-type",
        CONFIG + "  kubelet: {flags: --v=2}\n",
        CONFIG + "  kubelet: {flags: [--v=2]}\n",
    ),
    ("bad-nodeprep", mime(CONFIG, NODEPREP.replace("sysctl", "sysctls")), mime(CONFIG, NODEPREP)),
    (
        "bad-nodeprep",
        *line(
            f"nodeprep apply -c - <<EOF\n{NODEPREP}  files: 1\nEOF",
            f"nodeprep apply -c - <<EOF\n{NODEPREP}EOF",
        ),
    ),
    ("append", *line("echo a >> /etc/hosts", "grep -q a /etc/hosts || echo a >> /etc/hosts")),
    ("append", *line("echo a | sudo tee -a /etc/hosts", "echo a | tee -a /var/log/mine")),
    ("append", *line("mkdir -p /a && { echo a; } >> /a/b", "echo a > /a/b; echo b >> /a/b")),
    ("append", *line("sed -i '$a b' /etc/hosts", "sed -i 's/a/b/' /etc/hosts")),
    ("append", *line("[ -d /a ] || exit 1; echo >> /a/b", "[ -f /done ] && exit 0; echo >> /a/b")),
    (
        "append",
        *(f"#cloud-config\nwrite_files: [{{path: /a, append: {on}}}]" for on in ("true", "false")),
    ),
    ("unguarded-move", *line("mv /etc/a /etc/b", "if [ -f /etc/a ]; then mv /etc/a /etc/b; fi")),
    (
        "unguarded-move",
        *line("mv /etc/a.new /etc/a", "jq . /etc/a > /etc/a.new && mv /etc/a.new /etc/a"),
    ),
    ("unguarded-move", *line("mv /tmp/a /etc/a", "curl -so /tmp/a example.com; mv /tmp/a /etc/a")),
    (
        "unguarded-format",
        *line("mkfs -t xfs /dev/xvdb", "blkid /dev/xvdb || mkfs -t xfs /dev/xvdb"),
    ),
    (
        "unguarded-format",
        *line("for d in $(x); do pvcreate $d; done", "if ! pvs $d; then pvcreate $d; fi"),
    ),
    (
        "unguarded-format",
        *line("[ -b /dev/xvdb ] && mkfs /dev/xvdb", 'T=$(blkid); [ -z "$T" ] && mkfs /dev/xvdb'),
    ),
    (
        "unguarded-format",
        *line("mdadm --create /dev/md0", "cloud-init-per once md mdadm --create /dev/md0"),
    ),
    (
        "unguarded-mount",
        *line("mount -o noatime /dev/xvdb /data", "mount -a; mount -o remount,rw /"),
    ),
    (
        "fixed-nvme-name",
        *line("D=/dev/nvme1n1; blkid $D", "for d in /dev/nvme*n1; do blkid $d; done"),
    ),
    ("fixed-nvme-name", *(f"#cloud-config\nmounts: [[/dev/{d}, /a]]" for d in ("nvme1n1", "xvdb"))),
    ("bootstrap-patch", *line(f"sed -i.bak s/a/b/ {BOOTSTRAP}", f"sed -n 1p {BOOTSTRAP}")),
    ("empty-containerd-disk", *line(MOUNT, f"cp -a /var/lib/containerd/. /mnt; {MOUNT}")),
    (
        "empty-containerd-disk",
        *(f"#cloud-config\nmounts: [[xvdb, /var/lib/{d}]]" for d in ("containerd", "x")),
    ),
    ("late-proxy", *line(f"{CALL}\n{PROXY}", f"{PROXY}\n{CALL}")),
    (
        "late-proxy",
        mime(f"#cloud-boothook\n{PROXY}", CONFIG),
        mime(
            f"#cloud-boothook\n{PROXY}",
            CONFIG + "  instance: {environment: {default: {HTTPS_PROXY: p}}}",
        ),
    ),
    (
        "overtaken",
        mime(RUNCMD.format("modprobe a"), script(CALL)),
        RUNCMD.format(f"modprobe a\n- {CALL}"),
    ),
    (
        "overtaken",
        mime(RUNCMD.format("sysctl -p"), script(CALL)),
        mime(RUNCMD.format("sysctl -p"), CONFIG),
    ),
    (
        "replaced-key",
        mime(*[RUNCMD.format("ls")] * 2),
        mime(RUNCMD.format("ls"), "#cloud-config\nbootcmd: [ls]"),
    ),
    ("unreadable", PARTS.replace('"B"', '"C"'), PARTS.replace('"B"', "B")),
    ("unreadable", RUNCMD.format("echo a: b"), RUNCMD.format("'echo a: b'")),
    ("unreadable", mime(CONFIG + " a: ["), mime(CONFIG + "# a: [")),
    ("mime-no-version", PARTS.replace("MIME-Version: 1.0\n", ""), PARTS.replace("MIME-", "Mime-")),
    ("mime-indented", indent(mime(CONFIG)), mime(CONFIG).replace("; boundary", ";\n  boundary")),
    ("mime-unclosed", PARTS.replace("--B--\n", ""), PARTS.rstrip()),
    ("mime-stray-text", PARTS + "echo late\n", PARTS + "\n\n"),
    ("mime-no-blank-line", PARTS.replace("shellscript\n\n", "shellscript\n"), PARTS),
    ("ignored-nodeconfig", mime(("text/plain", CONFIG)), mime(CONFIG)),
    ("ignored-nodeconfig", f"{CONFIG}---\n{CONFIG}", f"---\n{CONFIG}---\n"),
    ("ignored-nodeconfig", mime(CONFIG, boundary="//").replace('"//"', "//"), mime(CONFIG)),
    ("ignored-nodeconfig", CONFIG.replace("demo", "1e3"), CONFIG.replace("demo", "'1e3'")),
    ("ignored-part", mime(("application/x-sh", script())), mime(("text/plain", script()))),
    ("ignored-part", mime(("text/x-shellscript-per-boot", script())), mime(script()), "al2"),
    ("ignored-part", mime(named("a"), named("a")), mime(named("a"), named("b"))),
    ("ignored-part", "yum install -y jq\n", "#include\nhttps://example.com/more\n"),
    ("no-shebang", mime("yum install -y jq"), mime(("text/cloud-boothook", "yum install -y jq"))),
    ("indented-script", indent(script(CALL)), script(indent(CALL))),
    ("indented-script", mime("\n" + script("ls")), mime(script("", "ls"))),
    ("open-heredoc", *line("cat <<EOF\n  a\n  EOF", "cat <<-EOF\n\ta\n\tEOF")),
    ("open-heredoc", *line("cat <<EOF\na", "echo '<<EOF'")),
    ("shell-syntax", script("if true; then", "ls"), "#!/usr/bin/python3\nprint((\n"),
    ("shell-syntax", *line("ls \\ \n -l", "ls \\\n -l")),
    ("crlf", script("ls\r", "ls"), script("ls", "ls")),
    ("crlf", WRITTEN.format("\\r\\n"), WRITTEN.format("\\n")),
    ("encoding", script("ls").encode("utf-8-sig"), base64.b64encode(script("ls").encode())),
    ("encoding", script("ls").encode("utf-16"), gzip.compress(script("ls").encode())),
    ("too-large", script("#" * 16372), script("#" * 16371)),
    ("too-large", *(base64.b64encode(script("#" * n).encode()) for n in (16372, 16371))),
]


def findings(folder, data, *words):
    outcome = run(folder, "lint", data, "--json", "--debug", *words)
    found = outcome.report["findings"]
    assert outcome.status == any(finding["severity"] != "info" for finding in found)
    return found


def places(folder, data, *words):
    return [(f["rule"], f["part"], f["line"]) for f in findings(folder, data, *words)]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample[0])
def test_rule(sample, tmp_path):
    rule, bad, near_miss, *image = sample
    words = ["--image", *image] if image else []
    found = findings(tmp_path, bad, *words)
    # A word that bootstrap.sh takes for the name also pushes the real name out.
    assert {f["rule"] for f in found} - {"dropped-word"} <= {rule}
    assert any(f["rule"] == rule and f["severity"] != "info" for f in found)
    assert all(list(f) == ["rule", "severity", "part", "line", "message"] for f in found)
    assert findings(tmp_path, near_miss, *words) == []


def test_the_manual_lists_exactly_these_rules():
    manual = (REPOSITORY / "docs/lint.md").read_text()
    first_cells = " ".join(re.findall(r"(?m)^\| (`[a-z][^|]*) \|", manual))
    assert set(re.findall("`([a-z-]+)`", first_cells)) == {sample[0] for sample in SAMPLES}


def test_findings_name_the_part_and_the_line(tmp_path):
    text = mime(
        script("cat > /opt/s <<'EOF'", "true", "mv /a /b", "EOF", "sh /opt/s"),
        "#cloud-config\nruncmd:\n- ls\n- |\n  ls\n  mkfs /dev/xvdb\n",
        CONFIG.replace("cidr", "CIDR"),
    )
    lines = text.split("\n")
    assert places(tmp_path, text) == [
        ("unguarded-move", 1, lines.index("mv /a /b") + 1),
        ("unguarded-format", 2, lines.index("  mkfs /dev/xvdb") + 1),
        ("missing-field", 3, lines.index("apiVersion: node.eks.aws/v1alpha1") + 1),
        ("miscased-field", 3, lines.index(f"    CIDR: {CIDR}") + 1),
    ]
    stdout = run(tmp_path, "lint", text).stdout
    assert (
        f"user-data:{len(lines) - 3}: error [miscased-field] (part 3): spec.cluster.CIDR" in stdout
    )


def test_a_comment_silences_one_rule_on_one_line(tmp_path):
    text = script(
        "mv /a /b  # nodeprep: ignore=unguarded-move",
        "mv /c /d",
        "# nodeprep: ignore=append, unguarded-format",
        "mkfs /dev/nvme1n1",
        "mount /dev/xvdb \\",
        "  /data  # nodeprep: ignore=unguarded-mount",
    )
    assert places(tmp_path, text) == [("unguarded-move", 1, 3), ("fixed-nvme-name", 1, 5)]
    assert places(tmp_path, CONFIG + "  later: 1  # nodeprep: ignore=unknown-field\n") == []


def test_crlf_that_cloud_init_converts_fails_nothing(tmp_path):
    (finding,) = findings(tmp_path, script(CALL).replace("\n", "\r\n"))
    assert (finding["rule"], finding["severity"]) == ("crlf", "info")


def test_partial_input_gets_its_join_from_elsewhere(tmp_path):
    assert places(tmp_path, kubelet("--v=2", base=CONFIG_HEAD), "--partial") == []
    assert places(tmp_path, script(CALL), "--partial") == [("two-calls", 1, 2)]


def test_the_part_that_eks_appends_passes_on_its_own_image(tmp_path):
    call = script("set -ex", f"{ARGS} --node-labels=eks.amazonaws.com/nodegroup=a")
    text = mime(call).replace("shellscript\n\n", "shellscript\n")
    assert places(tmp_path, text) == places(tmp_path, text, "--image", "al2") == []


EKSCTL = f"""\
apiVersion: eksctl.io/v1alpha5
kind: ClusterConfig
managedNodeGroups:
  - name: a
    amiFamily: AmazonLinux2023
    preBootstrapCommands:
      - "echo a >> /etc/hosts"
      - "mv /a /b"  # nodeprep: ignore=unguarded-move
      - |
        true
        {BOOTSTRAP} demo
    overrideBootstrapCommand: |
{indent(kubelet("--node-labels=k8s.io/a=b", base=CONFIG_HEAD), 6)}\
nodeGroups:
  - name: b
    amiFamily: AmazonLinux2
    overrideBootstrapCommand: |
      #!/bin/bash
      source /var/lib/cloud/scripts/eksctl/bootstrap.helper.sh
      {BOOTSTRAP} $CLUSTER_NAME --kubelet-extra-args "--node-labels=$NODE_LABELS"
  - name: c
    amiFamily: WindowsServer2022CoreContainer
    preBootstrapCommands: [mv a b]
"""
KARPENTER = """\
apiVersion: karpenter.sh/v1
kind: NodePool
---
apiVersion: karpenter.k8s.aws/v1
kind: EC2NodeClass
spec:
  amiSelectorTerms: [{{alias: {}@latest}}]
  userData: |
{}"""


def test_an_eksctl_file(tmp_path):
    assert places(tmp_path, EKSCTL) == [
        ("append", 1, 7),
        ("wrong-image", 3, 11),
        ("bad-label", 4, 18),
    ]


@pytest.mark.parametrize(
    ("family", "user_data", "expected"),
    [
        ("al2023", kubelet("--v=2", base=CONFIG_HEAD), []),
        ("al2023", mime(script("mkfs /dev/xvdb")), [("unguarded-format", 1, 16)]),
        ("al2023", script(CALL), [("wrong-image", 1, 10)]),
        ("al2", script(CALL), [("two-calls", 1, 10)]),
        ("al2", mime(RUNCMD.format("modprobe a")), [("overtaken", 1, 17)]),
        ("bottlerocket", "[settings.kubernetes]\n", []),
    ],
    ids=range(6),
)
def test_a_karpenter_node_class(family, user_data, expected, tmp_path):
    assert places(tmp_path, KARPENTER.format(family, indent(user_data))) == expected


def test_no_finding_shows_a_secret(tmp_path):
    url = "http://user:hunter2@proxy.example.com"
    text = mime(
        script(f"echo https_proxy={url} >> /etc/environment", f"{CALL} --proxy={url} {url}"),
        CONFIG.replace(ENDPOINT, url)
        + f"  instance: {{environment: {{default: {{A: ['{url}']}}}}}}",
        NODEPREP + f"  proxy: {{http: '{url} x'}}\n",
    )
    for words in (["lint"], ["lint", "--json"], ["inspect"], ["inspect", "--json"]):
        outcome = run(tmp_path, words[0], text, *words[1:])
        assert "example.com" in outcome.stdout
        assert "hunter2" not in outcome.stdout + outcome.stderr
    assert "hunter2" not in run(tmp_path, "translate", text, "--to", "nodeconfig").stderr


def test_the_pre_commit_hooks_run_on_several_files(tmp_path):
    hooks = yaml.safe_load((REPOSITORY / ".pre-commit-hooks.yaml").read_text())
    files = {
        "cluster.yaml": EKSCTL,
        "chart.yaml": "a: {{ b }\n",
        "user_data.sh": script("mv /a /b"),
    }
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    reported = []
    for hook in hooks:
        paths = [tmp_path / name for name in files if re.search(hook.get("files", "yaml$"), name)]
        outcome = nodeprep(*shlex.split(hook["entry"])[1:], *paths)
        assert outcome.status == 1
        reported.append({name for name in files if name in outcome.stdout})
    assert reported == [{"user_data.sh"}, {"cluster.yaml"}]


# The others there hold a fault of their authors': an append, a patch, a second call.
STOCK = [
    "cdk-*",
    "cloudformation-*",
    "karpenter-*",
    "eksctl-self-*",
    "*-al2023*",
    "terraform-al2-[im]*",
]
OUTSIDE = outside_samples(*STOCK)
if OUTSIDE:

    @pytest.mark.parametrize("path", OUTSIDE, ids=lambda path: path.name)
    def test_stock_output_passes_on_its_own_image(path, tmp_path):
        image = "al2023" if "al2023" in path.name else "al2"
        assert places(tmp_path, (path / "user-data").read_bytes(), "--image", image) == []
