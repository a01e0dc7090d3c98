"""NodeConfig documents, the merge, and the conversions of its result."""

import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from nodeprep.cluster import containerd
from nodeprep.cluster.calls import FLAGS, parse_call
from nodeprep.cluster.convert import cidr_from_dns, to_bootstrap, to_nodeconfig
from nodeprep.cluster.nodeconfig import NodeConfig, parse_nodeconfig
from nodeprep.cluster.quoting import quote_word
from nodeprep.cluster.request import merge
from nodeprep.config.errors import InputError
from nodeprep.config.loader import load_documents
from nodeprep.handoff import nodeadm_supply
from rigs.certificate import outline_ca

HEAD = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec:\n"
GROUP = "eks.amazonaws.com/nodegroup=g"
CLUSTER = {
    "name": "demo",
    "apiServerEndpoint": "https://api.example.com",
    "certificateAuthority": outline_ca(),
    "cidr": "10.100.0.0/16",
}
V2 = f'[plugins."{containerd.CRI}"]\n'
V3 = f'[plugins."{containerd.IMAGES}"]\n'


def root(body, source="node.yaml"):
    return load_documents(HEAD + body, source)[0]


def config(source="node.yaml", **spec):
    return parse_nodeconfig(root("  " + json.dumps(spec), source))


def call(extra="", *flags, source="user"):
    return parse_call(["demo", "--kubelet-extra-args", extra, *flags], {}, source)


def taints(request):
    return [str(taint) for taint in request.taints]


def test_every_problem_is_listed_with_its_line():
    body = """\
  cluster:
    Name: demo
    certificateAuthority: AAAA
    cidr: 10.0.0.0/33
    enableOutpost: "true"
  kubelet:
    config: {MaxPods: 5}
    flags:
      - --v=2
      - --node-labels=node-role.kubernetes.io/worker=
  containerd: {config: "a = "}
  instance:
    localStorage: {strategy: RAID5}
    environment: {default: {PORT: 80}}
  kubelett: {}
"""
    found = sorted((p.where.line, p.rule, p.fatal) for p in NodeConfig(root(body)).problems)
    assert found == [
        (5, "miscased-field", True),
        (6, "bad-ca", True),
        (7, "bad-cidr", True),
        (8, "wrong-type", True),
        (10, "miscased-field", True),
        (13, "bad-label", True),
        (14, "bad-toml", True),
        (16, "bad-value", True),
        (17, "wrong-type", True),
        (18, "unknown-field", False),
    ]
    with pytest.raises(InputError, match="(?s)node.yaml:5: .*write 'name'.*node.yaml:16"):
        parse_nodeconfig(root(body))


JSON_VALUES = st.recursive(
    st.sampled_from([None, True, 0, -1, 1.5, "", "a", "--a", "RAID0"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["key", "effect", "default", "a"]), inner, max_size=2)
    ),
    max_leaves=4,
)
FIELDS = """cluster cluster.name cluster.cidr kubelet kubelet.flags kubelet.config
kubelet.config.maxPods kubelet.config.clusterDNS kubelet.config.registerWithTaints containerd.config
containerd.baseRuntimeSpec instance.environment instance.localStorage.strategy featureGates new"""


@pytest.mark.parametrize("field", FIELDS.split())
@given(value=JSON_VALUES)
def test_any_value_is_refused_or_usable(field, value):
    for key in reversed(field.split(".")):
        value = {key: value}
    try:
        request = merge([call(), config(**value)])
    except InputError as error:
        assert str(error).startswith("node.yaml:")
        return
    assert to_bootstrap(request).argv[0] == "demo"
    assert to_nodeconfig(request)[0]["spec"]["cluster"]["name"] == "demo"
    assert request.secrets() == []


def test_an_unknown_field_is_carried_and_reported():
    request = merge([config(instance={"future": {"on": False}})])
    assert to_nodeconfig(request)[0]["spec"] == {"instance": {"future": {"on": False}}}
    assert "spec.instance.future is not a NodeConfig field" in request.notices[0]
    assert [gap.setting for gap in to_bootstrap(request).gaps] == ["spec.instance.future.on"]


def test_nodeadms_merge_rules():
    first = config(
        cluster={**CLUSTER, "enableOutpost": True, "id": "x"},
        kubelet={"config": {"a": {"b": 1, "c": [1]}, "d": True}, "flags": ["--v=1 --x=1"]},
        instance={"network": {"domains": ["a"], "nameservers": ["10.0.0.2"]}},
        containerd={"config": V2 + "one = 1\ntwo = 1"},
    )
    second = config(
        cluster={"name": "", "enableOutpost": False, "cidr": "fd00::/108"},
        kubelet={"config": {"a": {"c": [2]}, "d": False}, "flags": ["--v", "2"]},
        instance={"network": {"domains": ["b"], "nameservers": []}},
        containerd={"config": V2 + "two = 2"},
    )
    spec = to_nodeconfig(merge([first, second]))[0]["spec"]
    assert spec["cluster"] == {**CLUSTER, "cidr": "fd00::/108", "enableOutpost": True, "id": "x"}
    assert spec["kubelet"] == {
        "config": {"a": {"b": 1, "c": [2]}, "d": False},
        "flags": ["--v=2", "--x=1"],
    }
    assert spec["instance"] == {"network": {"domains": ["b"], "nameservers": ["10.0.0.2"]}}
    table = containerd.parse_toml(spec["containerd"]["config"])
    assert table == {"plugins": {containerd.CRI: {"one": 1, "two": 2}}}


@pytest.mark.parametrize("order", [1, -1])
def test_the_generated_call_wins_labels_and_taints_and_the_user_all_else(order):
    user = call(
        "--max-pods=100 --node-labels=tier=u,own=1 --kube-reserved=cpu=2 "
        "--register-with-taints=t=u:NoSchedule,t:NoExecute"
    )
    eks = call(
        f"--max-pods=29 --node-labels={GROUP},tier=g --kube-reserved=cpu=1,memory=1Gi "
        "--register-with-taints=t=g:NoSchedule",
        source="eks",
    )
    request = merge([user, eks][::order])
    assert request.kubelet_words() == [
        "--kube-reserved=cpu=2,memory=1Gi",
        "--max-pods=100",
        f"--node-labels={GROUP},own=1,tier=g",
        "--register-with-taints=t:NoExecute,t=g:NoSchedule",
    ]
    assert "kubelet --max-pods: 100 from user, over 29 from eks" in request.conflicts()
    assert "label tier: g from eks, over u from user" in request.conflicts()


def test_an_earlier_call_that_copies_the_generated_labels_is_the_users():
    user = call(f"--max-pods=100 --node-labels={GROUP},tier=u")
    request = merge([user, call(f"--max-pods=29 --node-labels={GROUP},tier=g", source="eks")])
    assert (request.max_pods, request.labels["tier"]) == (100, "g")


def test_the_users_pod_limit_beats_a_node_groups_flag():
    eks = call(f"--max-pods=29 --node-labels={GROUP}", source="eks")
    request = merge([config(kubelet={"config": {"maxPods": 35}}), eks])
    assert request.max_pods == 35
    assert request.conflicts() == ["kubelet.config.maxPods: 35 from node.yaml:1, over 29 from eks"]
    assert "--max-pods=35" in to_bootstrap(request).argv[-1]


def test_among_nodeconfigs_a_flag_beats_the_config_file():
    flag = config("a", kubelet={"flags": ["--max-pods=50"]})
    request = merge([flag, config("b", kubelet={"config": {"maxPods": 58}})])
    assert request.max_pods == 50
    assert request.conflicts() == ["kubelet --max-pods: 50 from a:1, over 58 from b:1"]


def test_taints_from_every_source_survive():
    listed = {"registerWithTaints": [{"key": "a", "effect": "NoSchedule"}]}
    both = config(kubelet={"config": listed, "flags": ["--register-with-taints=b:NoSchedule"]})
    request = merge([both, call("--register-with-taints=c=1:NoSchedule")])
    assert taints(request) == ["a=:NoSchedule", "b=:NoSchedule", "c=1:NoSchedule"]


def test_two_clusters_are_an_error_that_names_both():
    with pytest.raises(InputError, match="user: .*'demo'.*node.yaml:1 names 'other'"):
        merge([config(cluster={"name": "other"}), call()])


def test_nodeprep_labels_yield_only_to_a_generated_call():
    request = merge([call("--node-labels=a=u"), call(f"--node-labels={GROUP},b=g", source="eks")])
    for _ in range(2):
        request.add_labels({"a": "n", "b": "n"}, "prep")
        assert (request.labels["a"], request.labels["b"]) == ("n", "g")
        assert "label b: g from eks, over n from prep" in request.conflicts()
    with pytest.raises(InputError, match="prep: the value of the label 'a'"):
        request.add_labels({"a": "x,b=y"}, "prep")


def test_secrets_are_listed_and_never_shown():
    def with_secrets(n):
        variables = {"HTTPS_PROXY": f"http://me:pw{n}@x@proxy:3128", "API_TOKEN": f"token{n}"}
        return config(
            instance={"environment": {"default": {**variables, "NO_PROXY": "a,b"}}},
            containerd={"config": f'[a.auth]\nusername = "me"\npassword = "toml{n}"'},
        )

    request = merge([with_secrets(1), with_secrets(2)])
    assert request.secrets() == ["pw1@x", "pw2@x", "token1", "token2", "toml1", "toml2"]
    shown = "\n".join(map(str, [*request.winners.values(), *to_bootstrap(request).gaps]))
    whole = nodeadm_supply.choose(request, [], reads_drop_ins=True, containerd_version=None)
    shown += nodeadm_supply.outline(whole.files[nodeadm_supply.WHOLE].encode()).decode()
    assert "instance.environment.default.API_TOKEN: (not shown)\n" in shown
    assert [secret for secret in request.secrets() if secret in shown] == []


def test_the_script_gets_only_what_was_given_and_a_lone_calls_own_text():
    text = '--node-labels="b=1,a=2"  --eviction-hard=nodefs.available<5%'
    assert to_bootstrap(merge([call(text)])).argv == ["demo", "--kubelet-extra-args", text]
    assert to_bootstrap(merge([call()])).argv == ["demo"]


def test_text_that_would_break_the_unit_is_escaped():
    argv = to_bootstrap(merge([call('--a="it\'s %H"\n--b=1')])).argv
    assert argv[-1] == '"--a=it\\\'s %%H" --b=1'


def test_service_ranges_reach_scripts_of_every_age():
    request = merge([config(cluster=CLUSTER, instance={"localStorage": {"strategy": "Mount"}})])
    old = to_bootstrap(request, set(FLAGS) - {"--service-ipv4-cidr", "--local-disks"})
    assert old.environ == {"SERVICE_IPV4_CIDR": "10.100.0.0/16"}
    assert [gap.setting for gap in old.gaps] == ["--local-disks"]
    new = to_bootstrap(request, FLAGS)
    assert new.argv[5:] == ["--service-ipv4-cidr", "10.100.0.0/16", "--local-disks", "mount"]
    ipv6 = to_bootstrap(merge([config(cluster={**CLUSTER, "cidr": "fd00::/108"})]))
    assert ipv6.argv[5:] == ["--ip-family", "ipv6", "--service-ipv6-cidr", "fd00::/108"]


def test_what_nodeconfig_lacks_is_listed_and_no_limit_is_invented():
    flags = ["--use-max-pods", "false", "--container-runtime", "dockerd", "--mount-bpf-fs", "true"]
    document, gaps = to_nodeconfig(merge([call("", *flags)]))
    assert document["spec"] == {"cluster": {"name": "demo"}}
    assert [(gap.setting, gap.source) for gap in gaps] == [
        ("--container-runtime", "user"),
        ("--use-max-pods", "user"),
    ]


def test_reserved_cpus_clears_the_cgroups_that_kubelet_refuses_beside_it():
    spec = to_nodeconfig(merge([call("--reserved-cpus=0")]))[0]["spec"]
    assert spec["kubelet"]["config"] == {"kubeReservedCgroup": "", "systemReservedCgroup": ""}


@pytest.mark.parametrize(
    ("address", "cidr"),
    [
        ("172.20.0.10", "172.20.0.0/24"),
        ("169.254.20.10,10.100.0.10", "10.100.0.0/24"),
        ("fd30:1c53:5f8a::a", "fd30:1c53:5f8a::/108"),
        ("169.254.20.10", None),
        ("10.100.0.53", None),
    ],
)
def test_a_range_from_the_dns_address(address, cidr):
    found = cidr_from_dns(merge([call("", "--dns-cluster-ip", address)]))
    assert (found and found[0]) == cidr
    assert not found or "from the DNS address" in found[1]


WORDS = st.text("ab1", min_size=1, max_size=3)


@given(
    labels=st.dictionaries(WORDS, WORDS, max_size=3),
    tainted=st.dictionaries(WORDS, WORDS, max_size=2),
    text=st.text("a %'\"\\$", max_size=6),
    pods=st.integers(1, 999),
)
def test_there_and_back_keeps_every_value(labels, tainted, text, pods):
    listed = [{"key": k, "value": v, "effect": "NoSchedule"} for k, v in tainted.items()]
    flags = [f"--node-labels={key}={value}" for key, value in labels.items()] + [
        quote_word(f"--x={text}")
    ]
    kubelet = {"config": {"maxPods": pods, "registerWithTaints": listed}, "flags": flags}
    first = merge([config(cluster=CLUSTER, kubelet=kubelet)])
    there = to_bootstrap(first)
    document = to_nodeconfig(merge([parse_call(there.argv, there.environ, "call")]))[0]
    back = merge([parse_nodeconfig(load_documents(yaml.safe_dump(document), "back")[0])])
    assert document["spec"]["cluster"] == CLUSTER
    assert (back.labels, back.taints, back.max_pods) == (labels, first.taints, pods)
    assert back.flags["x"] == text


def test_containerd_keys_move_between_versions_and_back():
    cri = {
        "sandbox_image": "pause",
        "stream_server_port": "0",
        "registry": {"config_path": "/c"},
        "containerd": {"snapshotter": "soci", "default_runtime_name": "r"},
    }
    old = {"version": 2, "root": "/r", "plugins": {containerd.CRI: cri}}
    new, stranded = containerd.for_version(old, 3)
    assert (new["version"], stranded) == (3, [])
    assert new["plugins"] == {
        containerd.CRI: {"stream_server_port": "0"},
        containerd.RUNTIME: {"containerd": {"default_runtime_name": "r"}},
        containerd.IMAGES: {
            "pinned_images": {"sandbox": "pause"},
            "registry": {"config_path": "/c"},
            "snapshotter": "soci",
        },
    }
    assert containerd.for_version(new, 2) == (old, [])


def test_a_mismatched_fragment_is_reported():
    fragments = [(V2 + "a = 1", "old"), (V3 + "use_local_image_pull = true", "new")]
    assert containerd.merge_fragments(fragments)[1][0].startswith("old: ")
    (notice,) = containerd.merge_fragments(fragments, 2)[1]
    assert notice.startswith("new: ") and "except use_local_image_pull" in notice


def supplied(stock, more, *, reads_drop_ins=True, version=None):
    chosen = nodeadm_supply.choose(
        merge([*stock, *more]), stock, reads_drop_ins=reads_drop_ins, containerd_version=version
    )
    if nodeadm_supply.ADDITIONS in chosen.files:
        return json.loads(chosen.files[nodeadm_supply.ADDITIONS])["spec"]
    return "whole" if nodeadm_supply.WHOLE in chosen.files else "nothing"


def test_nodeadm_is_given_the_least_that_does_the_job():
    flags = ["--node-labels=a=1", "--register-with-taints=t:NoSchedule", "--tls-cipher-suites=A"]
    stock = [config(cluster=CLUSTER, kubelet={"flags": flags}, containerd={"config": V2 + "a = 1"})]
    assert supplied(stock, []) == supplied(stock, [], reads_drop_ins=False) == "nothing"
    assert supplied(stock, [call("--node-labels=a=1")]) == "nothing"
    more = [call("--node-labels=b=2 --register-with-taints=u:NoSchedule")]
    assert supplied(stock, more) == {
        "kubelet": {
            "flags": ["--node-labels=b=2", "--register-with-taints=t:NoSchedule,u:NoSchedule"]
        }
    }
    assert supplied(stock, more, reads_drop_ins=False) == supplied([], stock) == "whole"
    # A repeat of this flag would add to the list, and not replace it.
    assert supplied(stock, [call("--tls-cipher-suites=B")]) == "whole"
    # Version 3 names would strand the keys that the user-data gives under version 2 names.
    assert supplied(stock, [config(containerd={"config": V3 + "b = 1"})], version=3) == "whole"
