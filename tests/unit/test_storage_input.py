"""Storage's input: what is refused, who owns the instance store, and how names are read."""

import shutil
import subprocess
from types import SimpleNamespace

import pytest

from nodeprep.cluster.calls import parse_call
from nodeprep.cluster.nodeconfig import parse_nodeconfig
from nodeprep.cluster.request import merge
from nodeprep.config.errors import InputError, Where
from nodeprep.config.nodes import Node
from nodeprep.engine.step import Needs
from nodeprep.handoff import local_disks
from nodeprep.host.disks import naming
from nodeprep.host.disks.devices import EBS_MODEL, Device, Inventory
from nodeprep.steps.assembly import assemble
from nodeprep.steps.storage import layout
from rigs.tree import Root, nodeprep


def store(name, **fields):
    return {"instanceStore": {"layout": name, **fields}}


def volumes(*changes):
    return {"volumes": [{"device": "/dev/xvdb", "mountPath": "/data", **each} for each in changes]}


def logical(*changes):
    return store("lvm", logicalVolumes=[{"name": "a", "size": "60%", **each} for each in changes])


@pytest.mark.parametrize(
    ("storage", "message"),
    [
        (store("raid5"), "one of raid0, raid10, mount, lvm, none"),
        (store("raid0", volumeGroup="x"), "makes no volume group"),
        (store("mount", directories=["/srv"]), "directories needs an array"),
        (store("raid10", arrayDisks=2), "arrayDisks of 4 or more"),
        (store("lvm", filesystem="ext4"), "for each of logicalVolumes"),
        (store("lvm", volumeGroup="--force"), "letters, digits"),
        (store("raid0", directories=["/mnt"]), "overlaps the array's own"),
        (store("raid0", directories=["/a/b", "/a-b"]), "a name on the array twice"),
        (logical({}, {"name": "b"}), "add up to 120%"),
        (logical({"size": "10GB"}), "a size such as"),
        (logical({"name": "snapshot1"}), "LVM reserves"),
        (logical({"name": "nodeprep-unfinished"}), "nodeprep uses the name"),
        (logical({"filesystem": "ext4"}), "lacks a mountPath"),
        (volumes({"device": "-rf"}), "a volume id or a path"),
        (volumes({"mountPath": "/var"}), "can't be mounted on while the system runs"),
        (volumes({"mountPath": "/var/tmp"}), "can't be mounted on while the system runs"),
        (volumes({"mountPath": "/tmp"}), "need /tmp at boot"),
        (volumes({"mountPath": "/etc/x"}), "can't be mounted on while the system runs"),
        (volumes({"mountPath": "/a%n b"}), "a path to mount on must be"),
        (volumes({"mountOptions": "ro\nWhat=/dev/sda"}), "one line"),
        (volumes({"mountOptions": "bind"}), "can't be used"),
        (volumes({"wipe": "yes please"}), "true or false"),
        (volumes({}, {"device": "/dev/xvdc"}), "given twice"),
        (volumes({}, {"mountPath": "/other"}), "named as a device twice"),
        ({**store("mount"), **volumes({"mountPath": "/mnt/k8s-disks/1"})}, "where instanceStore"),
    ],
)
def test_bad_input_is_refused_with_its_line(tmp_path, storage, message):
    outcome = Root(tmp_path).apply({"storage": storage}, status=2)
    assert message in outcome.stderr and "input.yaml:" in outcome.stderr


def test_a_tree_has_no_disks(tmp_path):
    root = Root(tmp_path)
    before = root.state()
    assert root.apply({"storage": store("raid0")}).with_status("skipped") == ["storage:disks"]
    assert root.state() == before


def storage_steps(*sources):
    documents = [Node.of({"spec": {"storage": each}}, Where(name)) for name, each in sources]
    return assemble(documents)[0]


def test_a_volume_takes_a_directory_from_the_arrays_defaults():
    (step,) = storage_steps(("a", store("raid0")), ("b", volumes({"mountPath": layout.CONTAINERD})))
    assert step.layout.directories == [layout.KUBELET, layout.POD_LOGS, layout.SOCI]


def test_the_hooked_script_yields_to_any_other_input():
    (step,) = storage_steps(("user-data", store("lvm")), ("setup-local-disks", store("raid0")))
    assert step.layout.store["layout"] == "lvm"
    (step,) = storage_steps(("user-data", store("lvm")), ("disks", store("raid0")))
    assert step.layout.store["layout"] == "raid0"


def settle(source, steps, hooked):
    ledger = SimpleNamespace(section=lambda _: {})
    context = SimpleNamespace(request=merge([source]), ledger=ledger, needs=Needs())
    return local_disks.settle(context, steps, hooked=hooked)


def test_only_one_of_nodeprep_and_the_script_owns_the_instance_store():
    call = parse_call(["cluster", "--local-disks", "raid0"], {}, "part-001")
    own = storage_steps(("user-data", store("lvm")))
    assert settle(call, [], hooked=False) == ([], [])
    with pytest.raises(InputError, match="instanceStore and --local-disks raid0 both ask"):
        settle(call, own, hooked=False)
    (step,), _ = settle(call, [], hooked=True)
    assert step.layout.store["layout"] == "raid0"
    (step,), (notice,) = settle(call, own, hooked=True)
    assert step.layout.store["layout"] == "lvm" and "overrides --local-disks raid0" in notice


def test_local_storage_keeps_its_directory_and_disabled_mounts():
    storage = {"strategy": "RAID10", "mountPath": "/mnt/x/", "disabledMounts": ["SOCI", "PodLogs"]}
    document = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig"}
    document["spec"] = {"instance": {"localStorage": storage}}
    (step,), _ = settle(parse_nodeconfig(Node.of(document, Where("x"))), [], hooked=True)
    assert step.mounts == ["/mnt/x", layout.KUBELET, layout.CONTAINERD]


def test_the_command_saves_the_scripts_flags_as_an_input(tmp_path):
    root = Root(tmp_path)
    flags = ["--no-bind-kubelet", "raid0", "-d", "/mnt/local", "--no-bind-soci"]
    assert nodeprep("disks", *flags, "--root", root.path).status == 0
    (saved,) = (root / "/var/lib/nodeprep-secrets/inputs").iterdir()
    wanted = '"mountPath": "/mnt/local", "directories": ["/var/lib/containerd", "/var/log/pods"]'
    assert wanted in saved.read_text()
    assert nodeprep("forget", "disks", "--root", root.path).status == 0
    for words in (
        ["raid5"],
        ["raid0", "-d", "relative"],
        ["lvm", "-d", "/x"],
        ["mount", "-d", "/etc"],
    ):
        assert nodeprep("disks", *words, "--root", root.path).status == 2


@pytest.mark.parametrize("path", ["/mnt/k8s-disks/0", "/.hidden/a.b", "/a+b/c@d_e"])
def test_unit_names_are_systemds(path):
    argv = [shutil.which("systemd-escape"), "--path", path]
    assert layout.escape(path) == subprocess.check_output(argv, text=True).strip()


@pytest.mark.parametrize("stored", ["sdzy", "xvdzy", "/dev/sdzy"])
def test_a_mapping_name_is_read_from_the_volume_where_udev_made_no_link(monkeypatch, stored):
    replies = {"/dev/nvme7n1": "sdzx", "/dev/nvme8n1": stored}

    def identify(path):
        return (b"\x0f\x1d".ljust(3072, b"\0") + replies[path].ljust(32).encode()).ljust(
            4096, b"\0"
        )

    monkeypatch.setattr(naming, "_identify", identify)
    disks = [Device(f"nvme{n}n1", f"259:{n}", 1, f"vol-{n}", model=EBS_MODEL) for n in (7, 8)]
    inventory = Inventory(disks, [])
    assert {naming.find(inventory, name) for name in ("/dev/sdzy", "/dev/xvdzy", "vol-8")} == {
        disks[1]
    }
    assert naming.find(inventory, "/dev/sdzz") is None


def test_xens_instance_store_comes_from_metadata():
    mapping = {
        "": "ami\nebs1\nephemeral0\nephemeral1\nroot",
        "ephemeral0": "sdb",
        "ephemeral1": "sdc",
    }
    metadata = SimpleNamespace(enabled=True, get=lambda path: mapping[path.rpartition("/")[2]])
    disks = [Device(name, name, 1, name) for name in ("xvda", "xvdb", "xvdf")]
    found = naming.instance_store(SimpleNamespace(metadata=metadata), Inventory(disks, []))
    assert found == [disks[1]]
