"""What `nodeprep translate` keeps, moves and reports."""

import email
import gzip
import shlex

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nodeprep.cluster.quoting import quote_word, write_extra_args
from nodeprep.diagnose.lint.linter import lint
from nodeprep.userdata.boot import Boot
from nodeprep.userdata.joins import Summary
from nodeprep.userdata.parts import read_user_data
from nodeprep.userdata.translate.translation import translate
from rigs.user_data import (
    BOOTSTRAP,
    CA,
    CALL,
    CIDR,
    CONFIG,
    CONFIG_HEAD,
    ENDPOINT,
    FULL_CALL,
    KUBELET_JSON,
    NODEPREP,
    READS_SHELL,
    indent,
    kubelet,
    mime,
    run,
    script,
)

__test__ = READS_SHELL

IMAGES = {"nodeconfig": "al2023", "bootstrap.sh": "al2"}


def boot_of(data):
    return Boot(read_user_data(data if isinstance(data, bytes) else data.encode(), "input"))


def settings(data):
    summary = Summary(boot_of(data))
    flags = {k: v for k, v in summary.request.flags.items() if k != "max-pods"}
    return summary.values, flags


def whole(data, target):
    """A translation that loses nothing, and that lint passes on its image."""
    result = translate(data if isinstance(data, bytes) else data.encode(), "input", target)
    assert result.losses == []
    assert Summary(boot_of(result.data)).style == target
    assert [f.message for f in lint(result.data, "output", image=IMAGES[target])] == []
    return result.data


def bodies(data):
    """The parts as Python's own MIME reader, which cloud-init uses, sees them."""
    message = email.message_from_bytes(data)
    assert not any(part.defects for part in message.walk())
    leaves = [part for part in message.walk() if not part.is_multipart()]
    return [part.get_payload(decode=True).decode() for part in leaves]


def nodeconfig(data):
    return next(yaml.safe_load(b) for b in bodies(data) if b.startswith("apiVersion: node.eks"))


def commands(data):
    """The `step` commands and calls that run before nodeadm would start kubelet."""
    trace = boot_of(data).trace.commands
    return [c.argv[1] for c in trace if c.name == "step" or c.call is not None]


WORD = st.text("abZ019", min_size=1, max_size=5) | st.sampled_from(
    ["true", "null", "1e3", "0755", "y", "1.10", "a-b_c"]
)
# With no letters inside, since `${name}` in a NodeConfig is a template's placeholder.
TEXT = st.text("01 $%'\"\\#:{}`é", min_size=1, max_size=8).map(lambda text: f"x{text}x")
TAINT = st.tuples(WORD, WORD | st.just(""), st.sampled_from(["NoSchedule", "NoExecute"]))
REQUESTS = st.fixed_dictionaries(
    {
        "name": WORD,
        "cidr": st.sampled_from([CIDR, "172.20.0.0/16", "fd00:10:96::/108"]),
        "labels": st.dictionaries(WORD, WORD | st.just(""), max_size=3),
        "taints": st.lists(TAINT, max_size=3, unique_by=lambda taint: taint[0]),
        "flags": st.dictionaries(st.sampled_from(["root-dir", "provider-id"]), TEXT, max_size=2),
        "pods": st.none() | st.integers(1, 500),
        "dns": st.lists(st.sampled_from(["10.0.0.10", "169.254.20.10"]), unique=True),
        "disks": st.sampled_from(["", "RAID0", "RAID10", "Mount"]),
    }
)
CONFIGS = st.dictionaries(
    st.sampled_from(["shutdownGracePeriod", "kubeReserved", "evictionHard", "logging"]),
    st.dictionaries(WORD, TEXT | st.booleans() | st.integers(0, 9), min_size=1, max_size=2),
)


def kubelet_words(request):
    words = [f"--{name}={value}" for name, value in request["flags"].items()]
    words += [f"--node-labels={key}={value}" for key, value in request["labels"].items()]
    taints = ",".join("{}={}:{}".format(*taint) for taint in request["taints"])
    return words + [f"--register-with-taints={taints}"] * bool(taints)


@given(REQUESTS)
def test_a_call_survives_there_and_back(asked):
    words = kubelet_words(asked) + [f"--max-pods={asked['pods']}"] * bool(asked["pods"])
    flags = {
        "--apiserver-endpoint": ENDPOINT,
        "--b64-cluster-ca": CA,
        f"--service-ipv{6 if ':' in asked['cidr'] else 4}-cidr": asked["cidr"],
        "--dns-cluster-ip": ",".join(asked["dns"]),
        "--local-disks": asked["disks"].lower(),
        "--kubelet-extra-args": write_extra_args(words),
    }
    call = " ".join(f"{flag} {shlex.quote(value)}" for flag, value in flags.items() if value)
    original = script("step before", f"{BOOTSTRAP} {asked['name']} {call}", "step after")
    there = whole(original, "nodeconfig")
    back = whole(there, "bootstrap.sh")
    assert settings(original) == settings(there) == settings(back)
    assert settings(back)[0].get("labels", {}) == asked["labels"]
    assert settings(back)[1] == asked["flags"]
    assert commands(there) == ["before"]
    assert commands(back) == ["before", asked["name"], "after"]


@given(REQUESTS, CONFIGS)
def test_a_nodeconfig_survives_there_and_back(asked, config):
    document = yaml.safe_load(CONFIG)
    spec = document["spec"]
    spec["cluster"].update(name=asked["name"], cidr=asked["cidr"])
    known = {"maxPods": asked["pods"], "clusterDNS": asked["dns"]}
    spec["kubelet"] = {
        "config": {**config, **{key: value for key, value in known.items() if value}},
        "flags": [quote_word(word) for word in kubelet_words(asked)],
    }
    spec["instance"] = {"localStorage": {"strategy": asked["disks"]}}
    original = yaml.safe_dump(document)
    there = whole(original, "bootstrap.sh")
    back = whole(there, "nodeconfig")
    assert settings(original) == settings(there) == settings(back)
    assert Summary(boot_of(back)).request.kubelet_config == config


def test_other_parts_keep_their_text_and_order():
    others = [
        script("step one # é"),
        "#cloud-config\npackages: [jq]\n",
        NODEPREP,
        script("step two"),
    ]
    there = whole(mime(*others, script(FULL_CALL)), "nodeconfig")
    assert bodies(there)[:4] == others
    assert bodies(whole(there, "bootstrap.sh"))[:4] == others
    assert there == whole(mime(*others, script(FULL_CALL)), "nodeconfig")


PLACES = {
    "after &&": script(f"step before && {FULL_CALL}", "step after"),
    "before &&": script(f"step before && {FULL_CALL} && step after"),
    "as a condition": script("step before", f"if {FULL_CALL}; then step after; fi"),
    "with a handler": script("step before", f"{FULL_CALL} ||\n  {{ step after; exit 1; }}"),
    "on one line": script(f"step before; {FULL_CALL}; step after"),
    "piped": script("step before", f"sudo {FULL_CALL} 2>&1 | tee /var/log/j", "step after"),
    "tested": script("step before", f"if ! {FULL_CALL}; then exit 1; fi", "step after"),
    "in a function": script(f"j() {{\n  step before\n  {FULL_CALL}\n}}", "j", "step after"),
    "through a function": script('r() { "$@"; }', "r step before", f"r {FULL_CALL}", "step after"),
    "in bash -c": script("step before", f"bash -c '{FULL_CALL}'", "step after"),
    "in a here-document": script(
        "cat > /j <<EOF", "step before", FULL_CALL, "EOF", "sh /j", "step after"
    ),
    "in an earlier part": mime(script("step before", FULL_CALL), script("step after")),
    "before runcmd": mime("#cloud-config\nruncmd: [step after]", script("step before", FULL_CALL)),
    "in runcmd": f"#cloud-config\nruncmd:\n- step before\n- {FULL_CALL}\n- [step, after]\n",
    "in write_files": "#cloud-config\nruncmd: [/j]\nwrite_files:\n- path: /j\n  content: |\n"
    + indent(script("step before", FULL_CALL, "step after")),
}


@pytest.mark.parametrize("place", PLACES)
def test_commands_keep_their_side_of_the_join(place):
    assert commands(PLACES[place]) == ["before", "demo", "after"]
    there = whole(PLACES[place], "nodeconfig")
    assert commands(there) == ["before"]
    assert b"systemd-run --no-block" in there
    assert commands(whole(there, "bootstrap.sh")) == ["before", "demo", "after"]


def test_a_later_part_in_another_language_is_moved_whole_and_comes_back():
    python = "#!/usr/bin/env python3\nprint('AFTER_JOIN')\n"
    there = whole(mime(script(FULL_CALL), python), "nodeconfig")
    assert b"/usr/bin/env python3 /run/after-join-1.sh" in there
    call, restored = bodies(whole(there, "bootstrap.sh"))
    assert (BOOTSTRAP in call, restored) == (True, python)


def test_on_al2_the_call_comes_after_all_that_came_before_nodeadm():
    original = mime(CONFIG, "#cloud-config\nruncmd: [step two]", script("step one"))
    assert commands(whole(original, "bootstrap.sh")) == ["one", "two", "demo"]


def test_nodeadm_init_becomes_the_call():
    lines = ["cat > /n <<EOF", CONFIG + "EOF", "nodeadm init -c file:///n", "step after"]
    assert commands(whole(script(*lines), "bootstrap.sh")) == ["demo", "after"]


def test_a_nodeprep_beside_the_nodeconfig_stays():
    kept, _ = bodies(whole(f"{CONFIG}---\n{NODEPREP}", "bootstrap.sh"))
    assert yaml.safe_load(kept) == yaml.safe_load(NODEPREP)


def test_a_nodeconfig_that_nodeadm_cannot_decode_is_written_anew():
    result = whole(CONFIG.replace("demo", "1e3"), "nodeconfig")
    assert b'name: "1e3"' in result


def test_the_users_pod_limit_wins_and_the_output_says_so(tmp_path):
    generated = "'--max-pods=29 --node-labels=eks.amazonaws.com/nodegroup=g'"
    calls = [f"{FULL_CALL} --kubelet-extra-args {args}" for args in ("--max-pods=35", generated)]
    outcome = run(tmp_path, "translate", mime(*map(script, calls)), "--to", "nodeconfig")
    assert outcome.status == 0
    assert "--max-pods=35" in nodeconfig(outcome.stdout.encode())["spec"]["kubelet"]["flags"]
    assert f"35 from {tmp_path}/user-data:8, over 29 from" in outcome.stderr


def test_no_pod_limit_is_invented():
    assert b"ods" not in whole(script(FULL_CALL), "nodeconfig").replace(CA.encode(), b"")
    assert b"ods" not in whole(CONFIG, "bootstrap.sh").replace(CA.encode(), b"")


def test_a_missing_range_is_named_and_never_guessed(tmp_path):
    text = script(f"{CALL} --dns-cluster-ip 10.100.0.10")
    outcome = run(tmp_path, "translate", text, "--to", "nodeconfig")
    assert outcome.status == 1
    assert (
        "spec.cluster.cidr is required and missing; give it with --service-cidr" in outcome.stderr
    )
    assert "cidr" not in nodeconfig(outcome.stdout.encode())["spec"]["cluster"]
    outcome = run(tmp_path, "translate", text, "--to", "nodeconfig", "--service-cidr", CIDR)
    assert (outcome.status, outcome.stderr) == (0, "")
    assert nodeconfig(outcome.stdout.encode())["spec"]["cluster"]["cidr"] == CIDR


def test_flags_stand_in_for_lookups(tmp_path):
    text = script(f"{BOOTSTRAP} $(a) --apiserver-endpoint $(b) --b64-cluster-ca $(c)")
    flags = ["--cluster-name", "demo", "--apiserver-endpoint", ENDPOINT, "--b64-cluster-ca", CA]
    outcome = run(tmp_path, "translate", text, "--to", "nodeconfig", *flags, "--service-cidr", CIDR)
    assert outcome.status == 0
    assert nodeconfig(outcome.stdout.encode()) == yaml.safe_load(CONFIG)


def test_a_range_is_passed_on_in_its_family():
    ipv6 = boot_of(whole(CONFIG.replace(CIDR, "fd00::/108"), "bootstrap.sh")).calls[0]
    assert "--ip-family ipv6 --service-ipv6-cidr fd00::/108" in " ".join(ipv6.call)
    ipv4 = boot_of(whole(CONFIG, "bootstrap.sh")).calls[0]
    assert f"--service-ipv4-cidr {CIDR}" in " ".join(ipv4.call)
    assert ipv4.environ == {"SERVICE_IPV4_CIDR": CIDR}


def test_gzip_becomes_plain_text_with_a_blank_line_after_each_header():
    text = mime(CONFIG, script("step one")).replace("shellscript\n\n", "shellscript\n")
    assert bodies(whole(gzip.compress(text.encode()), "nodeconfig")) == [CONFIG, script("step one")]


LOSSES = {
    "jq": (
        script(f"jq '.maxPods = 9' {KUBELET_JSON} > /tmp/k && mv /tmp/k {KUBELET_JSON}", FULL_CALL),
        "user-data:2: this line uses /etc/kubernetes/kubelet/kubelet-config.json",
        "use spec.kubelet.config.maxPods",
    ),
    "sed": (script(f"sed -i s/a/b/ {BOOTSTRAP}", FULL_CALL), ":2: this line", "spec.kubelet.flags"),
    "flag": (
        script(f"{FULL_CALL} --containerd-config-file /c"),
        "--containerd-config-file",
        "spec.containerd",
    ),
    "unknown flag": (script(f"{FULL_CALL} --frob 1"), "'--frob' is not one of", "ignores it"),
    "lookup": (
        script(f"{FULL_CALL} --local-disks $(x)"),
        "--local-disks: known only at boot",
        "write",
    ),
    "same block": (
        script(f"if x; then\n{FULL_CALL}\nstep a\nfi"),
        ":4: this shares a block",
        "afterJoin",
    ),
    "size": (
        script("step " + "x" * 17000, FULL_CALL),
        "over EC2's limit of 16384",
        "the result is 17",
    ),
    "field": (
        CONFIG + "  featureGates: {FastImagePull: true}\n",
        "spec.featureGates has no",
        "nodeadm",
    ),
    "containerd": (
        CONFIG + "  containerd: {config: 'a = 1'}\n",
        "spec.containerd.config has no",
        ".toml",
    ),
    "fragment": (
        kubelet("--v=2", base=CONFIG_HEAD),
        "spec.cluster.name is required",
        "--cluster-name",
    ),
}


@pytest.mark.parametrize("loss", LOSSES)
def test_what_has_no_counterpart_is_listed_with_advice(loss, tmp_path):
    text, what, advice = LOSSES[loss]
    target = "nodeconfig" if text.startswith("#!") else "bootstrap.sh"
    outcome = run(tmp_path, "translate", text, "--to", target)
    assert outcome.status == 1
    assert any(what in line and advice in line for line in outcome.stderr.splitlines())
    assert Summary(boot_of(outcome.stdout)).style == target


def test_a_line_that_is_not_carried_over_cannot_stop_the_script():
    result = translate(LOSSES["jq"][0].encode(), "input", "nodeconfig")
    assert boot_of(result.data).trace.commands == []
    assert b"# not carried over: jq" in result.data


@pytest.mark.parametrize(
    ("text", "words", "message"),
    [
        ("[settings.kubernetes]\n", [], "is Bottlerocket user-data"),
        (script(CALL), ["--service-cidr", "10.0.0.0"], "--service-cidr must be a range"),
    ],
)
def test_refusals_print_nothing(text, words, message, tmp_path):
    outcome = run(tmp_path, "translate", text, "--to", "nodeconfig", *words)
    assert (outcome.status, outcome.stdout) == (2, "")
    assert message in outcome.stderr
