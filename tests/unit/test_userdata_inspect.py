"""What `nodeprep inspect` reads from each kind of user-data."""

import base64
import gzip
import json

import pytest

from rigs.user_data import (
    BOOTSTRAP,
    CA,
    CALL,
    CIDR,
    CONFIG,
    CONFIG_HEAD,
    ENDPOINT,
    READS_SHELL,
    indent,
    kubelet,
    mime,
    outside_samples,
    run,
    script,
)

__test__ = READS_SHELL

JOIN = f"{BOOTSTRAP} demo"
ARGS = f"{JOIN} --kubelet-extra-args"
CALLED = {"style": "bootstrap.sh", "name": "demo", "unresolved": []}
CLUSTER = {"name": "demo", "endpoint": ENDPOINT, "certificate_authority": CA, "service_cidr": CIDR}
CONFIGURED = {"style": "nodeconfig", **CLUSTER, "unresolved": []}
NONE = {"style": "none", "unresolved": []}
NAMELESS = {"style": "bootstrap.sh", "unresolved": ["name"]}
GROUP = "eks.amazonaws.com/nodegroup"
EKSCTL = """\
#cloud-config
runcmd:
- [/var/lib/cloud/scripts/eksctl/join.sh]
write_files:
- path: /etc/eksctl/kubelet.env
  content: |-
    CLUSTER_NAME=demo
    NODE_LABELS=a=1
    NODE_TAINTS=
- path: /var/lib/cloud/scripts/eksctl/join.sh
  content: |
    #!/bin/bash
    source /etc/eksctl/kubelet.env
    MAX_PODS="${MAX_PODS:-}"
    ARGS=("--node-labels=${NODE_LABELS}")
    [[ -n "${NODE_TAINTS}" ]] && ARGS+=("--register-with-taints=${NODE_TAINTS}")
    [[ -n "${MAX_PODS}" ]] && ARGS+=("--max-pods=${MAX_PODS}")
    EXTRA="${ARGS[@]}"
    /etc/eks/bootstrap.sh "${CLUSTER_NAME}" --kubelet-extra-args "${EXTRA}"
"""
PACKED = base64.b64encode(gzip.compress(script(JOIN).encode())).decode()

CASES = {
    "variables of the script's own": (
        script("export KUBELET_EXTRA_ARGS=--max-pods=9", f"DNS_CLUSTER_IP=10.0.0.10 {JOIN}"),
        {**CALLED, "max_pods": 9, "dns_ips": ["10.0.0.10"]},
    ),
    "a variable that isn't exported": (script("LOCAL_DISKS=raid0", JOIN), CALLED),
    "sudo drops the environment": (script("export LOCAL_DISKS=raid0", f"sudo {JOIN}"), CALLED),
    "sudo -E keeps it": (
        script("export LOCAL_DISKS=raid10", f"sudo -E -u root bash {JOIN}"),
        {**CALLED, "local_disks": "raid10"},
    ),
    "a flag beats an unknown variable": (
        script("export LOCAL_DISKS=$(x)", f"{JOIN} --local-disks mount"),
        {**CALLED, "local_disks": "mount"},
    ),
    "variables that a patch brings in": (
        mime(
            script(
                "echo 'export LOCAL_DISKS=raid0' > /etc/profile.d/b.sh",
                f"sed -i '/^set -o errexit/a\\\\nsource /etc/profile.d/b.sh' {BOOTSTRAP}",
            ),
            script(JOIN),
        ),
        {**CALLED, "local_disks": "raid0"},
    ),
    "a relative path": (script("cd /etc/eks && ./bootstrap.sh demo"), CALLED),
    "through su": (script(f"su -c '{JOIN}' root"), CALLED),
    "through nodeprep": (script("nodeprep bootstrap demo"), CALLED),
    "another program's bootstrap.sh": (script("/opt/app/bootstrap.sh demo"), NONE),
    "a file that is never run": (script("cat > /opt/j.sh <<EOF", JOIN, "EOF"), NONE),
    "a script in another language": (f'#!/usr/bin/python3\n"""\n{JOIN}\n"""\n', NONE),
    "no #! line": (f"set -e\n{JOIN}\n", CALLED),
    "a written unit": (
        script(
            "cat > /etc/systemd/system/j.service <<EOF",
            f"[Service]\nExecStart={JOIN}\nEOF",
            "systemctl enable --now j",
        ),
        CALLED,
    ),
    "an indented here-document's end": (
        "#!/bin/bash\n" + indent(f"cat > /e <<EOF\nN=demo\nEOF\n. /e\n{BOOTSTRAP} $N\n"),
        CALLED,
    ),
    "a sourced file that isn't there": (
        script("source /etc/x", f"{BOOTSTRAP} ${{N:-d}}"),
        NAMELESS,
    ),
    "a default": (script(f"{BOOTSTRAP} ${{N:-demo}}"), CALLED),
    "Terraform's placeholder": (script(f"{BOOTSTRAP} ${{var.name}}"), NAMELESS),
    "CloudFormation's placeholder": (script(f"{BOOTSTRAP} ${{AWS::StackName}}-eks"), NAMELESS),
    "Jinja's placeholder": (script(f"{BOOTSTRAP} {{{{ name }}}}"), NAMELESS),
    "Terraform's directives": (script("%{ if on ~}", JOIN, "%{ endif ~}"), CALLED),
    "the flag's value in the next word": (
        script(f'{ARGS} "--node-labels $(x) --max-pods 9"'),
        {**CALLED, "max_pods": 9, "unresolved": ["labels"]},
    ),
    "an unknown flag of no interest": (
        script(f'{ARGS} "--node-ip=$(x) --node-labels=a=1"'),
        {**CALLED, "labels": {"a": "1"}},
    ),
    "unknown kubelet arguments": (
        script(f'{ARGS} "$(x)" --dns-cluster-ip 10.0.0.10'),
        {**CALLED, "dns_ips": ["10.0.0.10"], "unresolved": ["labels", "max_pods", "taints"]},
    ),
    "a flag added on a condition": (
        script("A=--max-pods=9", 'if gpu; then A="$A --node-labels=g=1"; fi', f'{ARGS} "$A"'),
        {**CALLED, "max_pods": 9, "unresolved": ["labels"]},
    ),
    "a value chosen on a condition": (
        script("case $(x) in a) P=1;; *) P=2;; esac", f'{ARGS} "--max-pods=$P"'),
        {**CALLED, "unresolved": ["max_pods"]},
    ),
    "the same value on both ways": (
        script("if x; then P=1; else P=1; fi", "x || exit 1", f'{ARGS} "--max-pods=$P"'),
        {**CALLED, "max_pods": 1},
    ),
    "a value set on the way out only": (
        script("P=1", "if x; then P=2; exit 1; fi", f'{ARGS} "--max-pods=$P"'),
        {**CALLED, "max_pods": 1},
    ),
    "a function that may return early": (
        script("f() { P=1; x && return; P=2; }", "f", f'{ARGS} "--max-pods=$P"'),
        {**CALLED, "unresolved": ["max_pods"]},
    ),
    "a count from a loop": (
        script("P=1", "while x; do P=$((P+1)); done", f'{ARGS} "--max-pods=$P"'),
        {**CALLED, "unresolved": ["max_pods"]},
    ),
    "a call in each arm": (
        script(
            f"if x; then {ARGS} '--max-pods=9 --node-labels=a=1'", f"else {ARGS} --max-pods=9; fi"
        ),
        {**CALLED, "max_pods": 9, "unresolved": ["labels"]},
    ),
    "a variable in one arm": (
        script(f"if x; then {JOIN}; else LOCAL_DISKS=mount {JOIN}; fi"),
        {**CALLED, "unresolved": ["local_disks"]},
    ),
    "a later call of the same script replaces": (
        script(f"{ARGS} --node-labels=a=1", f"{ARGS} --node-labels=b=2"),
        {**CALLED, "labels": {"b": "2"}},
    ),
    "the user's limit wins": (
        mime(
            script(f"{ARGS} --max-pods=35"),
            script(f"{ARGS} '--max-pods=29 --node-labels={GROUP}=g'"),
        ),
        {**CALLED, "max_pods": 35, "labels": {GROUP: "g"}},
    ),
    "a known value beats an unknown one": (
        mime(script(f"{BOOTSTRAP} $(x) --local-disks $(x)"), script(f"{JOIN} --local-disks mount")),
        {**CALLED, "local_disks": "mount"},
    ),
    "an unknown value beats a known one": (
        mime(
            script(f"{ARGS} --max-pods=$(x)"),
            script(f"{ARGS} '--max-pods=2 --node-labels={GROUP}=g'"),
        ),
        {**CALLED, "labels": {GROUP: "g"}, "unresolved": ["max_pods"]},
    ),
    "parts don't share variables": (
        mime(script("export N=a"), script(f"{BOOTSTRAP} $N")),
        NAMELESS,
    ),
    "parts share files": (
        mime(script(f". /e; {BOOTSTRAP} $N"), "#cloud-boothook\necho N=demo > /e"),
        CALLED,
    ),
    "eksctl": (EKSCTL, {**CALLED, "labels": {"a": "1"}}),
    "runcmd entries share variables": (
        f"#cloud-config\nruncmd:\n- N=demo\n- {BOOTSTRAP} $N\n",
        CALLED,
    ),
    "a list in runcmd is not expanded": (
        f"#cloud-config\nruncmd:\n- [{BOOTSTRAP}, demo, --kubelet-extra-args, -v2 --max-pods=9]\n",
        {**CALLED, "max_pods": 9},
    ),
    "an encoded file in a per-instance folder": (
        "#cloud-config\nwrite_files:\n- path: /var/lib/cloud/scripts/per-instance/j\n"
        f"  encoding: gz+b64\n  content: {PACKED}\n",
        CALLED,
    ),
    "a NodeConfig with a computed drop-in": (
        mime(
            script(
                "cat > /etc/eks/nodeadm.d/z.yaml <<EOF",
                kubelet("--node-labels=zone=$(x)", "--max-pods=9", base=CONFIG_HEAD) + "EOF",
            ),
            kubelet("--max-pods=5"),
        ),
        {**CONFIGURED, "max_pods": 9, "unresolved": ["labels"]},
    ),
    "a written NodeConfig with a lookup": (
        script(
            "cat > /n.yaml <<EOF",
            CONFIG.replace(CIDR, "$(x)") + "EOF",
            "nodeadm init -c file:///n.yaml",
        ),
        {**CONFIGURED, "service_cidr": None, "unresolved": ["service_cidr"]},
    ),
    "a NodeConfig that is only written": (script("cat > /n.yaml <<EOF", CONFIG + "EOF"), NONE),
    "a NodeConfig from write_files": (
        "#cloud-config\nruncmd: ['/usr/bin/nodeadm init --config-source=file:///n.yaml']\n"
        "write_files:\n- path: /n.yaml\n  content: |\n" + indent(CONFIG),
        CONFIGURED,
    ),
    "a NodeConfig template": (
        CONFIG.replace("demo", "${name}"),
        {**CONFIGURED, "name": None, "unresolved": ["name"]},
    ),
    "taints from every document": (
        mime(
            CONFIG + "  kubelet: {config: {registerWithTaints: [{key: a, effect: NoExecute}]}}\n",
            kubelet("--register-with-taints b=1:NoSchedule", base=CONFIG_HEAD),
        ),
        {**CONFIGURED, "taints": ["a=:NoExecute", "b=1:NoSchedule"]},
    ),
    "both styles": (mime(CONFIG, script(CALL)), {**CONFIGURED, "style": "both"}),
    "Windows": (f"<powershell>\n{JOIN}\n</powershell>", {**NONE, "style": "foreign"}),
}


@pytest.mark.parametrize("case", CASES)
def test_summary(case, tmp_path):
    text, expected = CASES[case]
    outcome = run(tmp_path, "inspect", text, "--json", "--debug")
    assert outcome.status == 0
    assert outcome.report == {key: value for key, value in expected.items() if value is not None}


@pytest.mark.parametrize(
    "case", ["eksctl", "a written unit", "a NodeConfig with a computed drop-in"]
)
def test_indentation_and_crlf_change_nothing(case, tmp_path):
    text, expected = CASES[case]
    assert run(tmp_path, "inspect", indent(text).replace("\n", "\r\n"), "--json").report == expected


def test_text_shows_the_winner_of_a_conflict_and_its_source(tmp_path):
    stdout = run(tmp_path, "inspect", CASES["the user's limit wins"][0]).stdout
    source = tmp_path / "user-data"
    assert f"--max-pods: 35 from {source}:8, over 29 from {source}:14" in stdout


def test_it_runs_nothing(tmp_path):
    witness = tmp_path / "ran"
    text = script(f"touch {witness}", f'{ARGS} "$(touch {witness})"')
    for words in (["inspect"], ["lint"], ["translate", "--to", "nodeconfig"]):
        assert run(tmp_path, words[0], text, *words[1:]).status in (0, 1)
    assert not witness.exists()


@pytest.mark.parametrize(
    ("text", "status", "message"),
    [
        (mime(script(JOIN), script(f"{BOOTSTRAP} other")), 2, "a node joins one cluster"),
        ("#cloud-config\nruncmd: [\n", 2, ":3: not valid YAML"),
        ("", 0, "is empty"),
        (f"```yaml\n{CONFIG}```\n", 2, ":1: this is a Markdown code fence"),
        (script(f"/opt/retry {JOIN}"), 0, "if retry runs bootstrap.sh, that call is not read"),
        ("some notes\n", 0, "is not read"),
        (script("echo 'open", JOIN), 0, ":2: a quote or an expansion that opens here"),
        (script(f"{JOIN} --use-max-pods=false"), 0, "bootstrap.sh ignores it"),
    ],
)
def test_what_is_wrong_is_said(text, status, message, tmp_path):
    outcome = run(tmp_path, "inspect", text)
    assert outcome.status == status
    assert message in outcome.stderr


SAMPLES = outside_samples("*")
if SAMPLES:

    @pytest.mark.parametrize("path", SAMPLES, ids=lambda path: path.name)
    def test_outside_samples(path, tmp_path):
        expected = json.loads((path / "expected.json").read_text())
        expected.pop("note", None)
        data = (path / "user-data").read_bytes()
        assert run(tmp_path, "inspect", data, "--json").report == expected
