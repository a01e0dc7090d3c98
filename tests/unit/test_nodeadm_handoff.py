"""The hand-off to nodeadm, where it depends on details of the real one (v20260724)."""

import json
from types import SimpleNamespace
from unittest import mock

import pytest

from nodeprep.cluster.convert import to_nodeconfig
from nodeprep.cluster.nodeconfig import API_VERSION, parse_nodeconfig
from nodeprep.cluster.quoting import quote_word, read_flags_entry
from nodeprep.cluster.request import merge
from nodeprep.config.errors import StepError, Where
from nodeprep.config.nodes import Node
from nodeprep.engine.step import Needs
from nodeprep.handoff import local_disks, nodeadm, nodeadm_start
from nodeprep.handoff import nodeadm_outputs as outputs
from nodeprep.handoff import nodeadm_supply as supply
from nodeprep.host.machine import Host
from rigs.certificate import outline_ca
from rigs.tree import Root

CLUSTER = {
    "name": "demo",
    "apiServerEndpoint": "https://api.example.com",
    "certificateAuthority": outline_ca(),
    "cidr": "10.100.0.0/16",
}
LABEL = {"flags": ["--node-labels=a=1"]}


def document(**spec):
    return {"apiVersion": API_VERSION, "kind": "NodeConfig", "spec": spec}


def config(*, native=False, **spec):
    return parse_nodeconfig(Node.of(document(**spec), Where("x")), native=native)


def additions(stock, more=()):
    request = merge([*stock, *more])
    files = supply.choose(request, stock, reads_drop_ins=True, containerd_version=None).files
    assert supply.WHOLE not in files
    return json.loads(files[supply.ADDITIONS])["spec"] if files else None


class Image(Root):
    def __init__(self, folder):
        super().__init__(folder)
        self.write(supply.PROGRAM, b"")
        self.write(f"/etc/systemd/system/{supply.RUN_UNIT}", supply.DROP_IN_DIRECTORY)

    def drop_in(self, name, text):
        self.write(f"{supply.DROP_IN_DIRECTORY}/{name}", text)

    def hand_off(self, *more, **spec):
        """The files that nodeadm is given, beside this user-data."""
        self.notes = []
        context = mock.Mock(host=Host(str(self.path)), needs=Needs(), slot="")
        context.note = self.notes.append
        context.request = merge([config(cluster=CLUSTER, native=True, **spec), *more])
        _, step, start = nodeadm.steps(context)
        with mock.patch.multiple(nodeadm, _write=lambda *_: (), _remove=lambda *_: ()):
            list(step.observe(context))
        self.request = start._handover.request
        return set(start._handover.supply.files)


@pytest.fixture
def image(tmp_path):
    return Image(tmp_path)


def test_a_drop_ins_suffix_has_any_case_and_folders_are_passed_over(image):
    image.drop_in("a.YAML", json.dumps(document(kubelet=LABEL)))
    image.drop_in("b.yaml/c.yaml", "not read")
    assert image.hand_off() == set()
    assert image.request.labels == {"a": "1"}


def test_a_drop_in_that_would_follow_the_additions_takes_the_whole_request(image):
    image.drop_in("99.yaml", json.dumps(document()))
    assert image.hand_off(config(kubelet=LABEL)) == {supply.ADDITIONS}
    image.drop_in("zz-own.yaml", json.dumps(document()))
    assert image.hand_off() == set()
    assert supply.WHOLE in image.hand_off(config(kubelet=LABEL))


@pytest.mark.parametrize("text", ["", "# to do\n", "spec: {}\n"])
def test_a_drop_in_that_fails_nodeadm_fails_the_step(image, text):
    image.drop_in("a.yaml", text)
    with pytest.raises(StepError, match=r"nodeadm can't read /etc/eks/nodeadm\.d/a\.yaml"):
        image.hand_off()


def test_such_a_drop_in_is_only_reported_where_nodeadm_is_given_the_whole_request(image):
    image.drop_in("zz-own.yaml", "# disabled\n")
    assert supply.WHOLE in image.hand_off(config(kubelet=LABEL))
    assert "nodeadm can't read /etc/eks/nodeadm.d/zz-own.yaml" in image.notes[0]


def test_a_drop_ins_second_document_is_reported(image):
    image.drop_in("a.yaml", f"{json.dumps(document())}\n---\n{json.dumps(document(kubelet=LABEL))}")
    image.hand_off()
    assert image.request.labels == {}
    assert "a.yaml:3: this NodeConfig is not read" in image.notes[0]


def test_a_field_that_the_program_lacks_is_reported(image):
    spec = {"instance": {"network": {"domains": ["a"]}}, "featureGates": {"FastImagePull": True}}
    image.hand_off(**spec)
    assert ["spec.instance.network" in note for note in image.notes] == [True]
    image.write(supply.PROGRAM, b"\0" * (1024 * 1024 - 4) + b"40-eks.conf")
    image.hand_off(**spec)
    assert image.notes == []
    image.write(f"/etc/systemd/system/{supply.RUN_UNIT}", "")
    image.hand_off(**spec)
    assert ["spec.featureGates.FastImagePull" in note for note in image.notes] == [True]


@pytest.mark.parametrize(("given", "mode"), [("raid0", "raid0"), ("MOUNT", "mount"), ("None", "")])
def test_a_strategy_has_any_case(given, mode):
    assert merge([config(instance={"localStorage": {"strategy": given}})]).local_disks == mode


def test_an_unknown_disabled_mount_is_reported_and_ignored():
    storage = {"strategy": "RAID0", "disabledMounts": ["Kubelet", "SOCI"]}
    request = merge([config(instance={"localStorage": storage})])
    assert "'Kubelet' is ignored" in request.notices[0]
    ledger = SimpleNamespace(section=lambda _: {})
    context = SimpleNamespace(request=request, ledger=ledger, needs=Needs())
    (step,), _ = local_disks.settle(context, [], hooked=True)
    assert step.layout.directories == ["/var/lib/kubelet", "/var/lib/containerd", "/var/log/pods"]


def test_null_overrides_in_a_free_map():
    first = config(
        kubelet={"config": {"maxPods": 5, "a": {"b": 1}}},
        instance={"environment": {"default": {"A": "1"}}},
    )
    nulls = {"kubelet": {"config": {"maxPods": None, "a": {"b": None}, "c": None}}}
    second = config(**nulls, instance={"environment": {"default": {"A": None}}})
    wanted = {**nulls, "instance": {"environment": {"default": {"A": ""}}}}
    assert to_nodeconfig(merge([first, second]))[0]["spec"] == wanted
    assert additions([first], [second]) == wanted
    assert additions([first, second]) is None


def test_taints_that_an_empty_list_would_drop_are_restated():
    taints = [{"key": "t", "effect": "NoSchedule"}]
    full, empty = (config(kubelet={"config": {"registerWithTaints": t}}) for t in (taints, []))
    assert additions([empty, full]) is None
    flags = ["--register-with-taints=t:NoSchedule"]
    assert additions([full, empty]) == {"kubelet": {"flags": flags}}


def test_a_double_quote_survives_an_environment_file_that_quotes_its_value():
    assert quote_word('--a="b"') == "'--a=\\\"b\\\"'"
    assert read_flags_entry(quote_word('--a="b"')) == ['--a="b"']


def test_optional_files_are_those_that_nodeadm_writes():
    assert outputs.optional_paths(document(instance={"environment": {"kubelet": {}}})) == []
    assert outputs.optional_paths(document(featureGates={"FastImagePull": True})) == [
        "/etc/systemd/system/containerd.service.d/10-soci-snapshotter.conf"
    ]


@pytest.mark.parametrize("is_large_enough", [True, False])
def test_soci_gets_the_pause_image_after_containerds_restart(image, is_large_enough):
    image.write("/etc/eks/pause.tar", "")
    if is_large_enough:
        image.write(outputs.SOCI_DROP_IN, "")
    events = []
    context = mock.Mock(planning=False, changed=[], needs=Needs())
    context.host.files = Host(str(image.path)).files
    context.host.processes.run = lambda argv, **_: events.append(" ".join(argv))
    context.restarts.owed = list
    context.restarts.changes = lambda units: events.extend(units) or ()
    given = supply.Supply(document(featureGates={"FastImagePull": True}), {}, [])
    start = nodeadm_start._Start(context, mock.Mock(), given)
    before = outputs.Applied.observe(context.host.files, given.document)
    for change in start._run_config_phase(outputs.Applied("", {}, []), before):
        change.perform()
    load = (
        "ctr --namespace k8s.io images import --snapshotter soci "
        "--discard-unpacked-layers=false --local /etc/eks/pause.tar"
    )
    assert events[0] == "/usr/bin/nodeadm init --skip run"
    assert events[1:] == (["containerd.service", load] if is_large_enough else [])
