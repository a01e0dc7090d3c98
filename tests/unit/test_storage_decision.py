"""What is decided for each state of the disks: facts in, a plan or a refusal out."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from nodeprep.config.errors import StepError, Where
from nodeprep.config.nodes import Node
from nodeprep.host.disks.devices import EBS_MODEL, INSTANCE_STORE_MODEL, Device, Inventory, Mounted
from nodeprep.host.disks.groups import UNFINISHED_VOLUME, Group
from nodeprep.host.disks.signatures import ARRAY_MEMBER, PHYSICAL_VOLUME, SEVERAL, Signature
from nodeprep.steps.storage import facts, kind, units
from nodeprep.steps.storage.decision import decide
from nodeprep.steps.storage.facts import Facts

GIB = 1024**3
RAID0, RAID10, MOUNT, LVM = ({"layout": name} for name in ("raid0", "raid10", "mount", "lvm"))
VOLUME = {"device": "/dev/xvdb", "mountPath": "/data"}
XFS = Signature("xfs", "theirs")


class Machine:
    """Disks s1, s2... are instance store, `ebs` is /dev/xvdb, and `root1` holds the root."""

    def __init__(self, count=2, **signatures):
        self.devices, self.signatures, self.groups, self.sizes = {}, {}, [], {}
        self.installed, self.memory, self.swap, self.type = units.Installed(), {}, [], "i4i"
        self.add("root", model=EBS_MODEL, signature=Signature(table="gpt"))
        self.add("root1", lower=["root"], is_partition=True, signature=Signature("xfs", "root"))
        self.add("ebs", model=EBS_MODEL)
        for number in range(1, count + 1):
            self.add(f"s{number}", model=INSTANCE_STORE_MODEL)
        self.signatures.update(signatures)
        self.mounts = [Mounted("/", "root1")]

    def add(self, name, signature=None, identity="", **fields):
        self.devices[name] = Device(name, name, 10 * GIB, identity or name.upper(), **fields)
        self.signatures[name] = signature or Signature()

    def decide(self, store=None, *volumes, on="ebs"):
        storage = {"volumes": list(volumes), **({"instanceStore": store} if store else {})}
        parsed = kind.KEY.field.parse(Node.of(storage, Where("test")), "storage")
        (step,) = kind.combine(kind.steps(parsed)) or [kind.StorageStep(None, [])]
        disks = [each for each in self.devices.values() if each.model == INSTANCE_STORE_MODEL]
        facts = Facts(
            Inventory(self.devices.values(), self.mounts, self.swap),
            self.signatures,
            store=disks if store else [],
            volumes=[self.devices[on] for _ in volumes],
            groups=self.groups,
            installed=self.installed,
            filesystem_sizes=self.sizes,
            instance_type=self.type,
        )
        return decide(step.layout, facts, self.memory)

    def refuses(self, message, *arguments, **options):
        with pytest.raises(StepError, match=message):
            self.decide(*arguments, **options)

    def make_array(self, uuid="u", level="raid0", members=2, name="md0", label="ip-10:kubernetes"):
        disks = [f"s{number}" for number in range(1, members + 1)]
        for disk in disks:
            self.signatures[disk] = Signature(
                ARRAY_MEMBER, uuid, label=label, level=level, members=members
            )
        self.add(name, lower=disks)

    def make_group(self, uuids, name="instancestore", **volumes):
        group = Group(name, 4 * 2**20)
        for disk, uuid in uuids.items():
            self.signatures[disk] = Signature(PHYSICAL_VOLUME, uuid)
            group.extents[disk] = 2559
            group.free[disk] = 2559 - sum(volumes.values()) // len(uuids)
        group.volumes = volumes
        for number, volume in enumerate(volumes):
            self.add(
                f"dm-{number}", None, "LVM-x", lower=list(uuids), mapper_name=f"{name}-{volume}"
            )
        self.groups = [group]

    def carry_out(self, plan):
        """Leaves things as a whole run does."""
        if plan.array:
            self.make_array(plan.array.uuid, plan.array.level, len(plan.array.disks))
        if plan.new_physical_volumes:
            self.make_group({disk.name: uuid for disk, uuid in plan.new_physical_volumes.items()})
        for mount in plan.mounts:
            filesystem = mount.filesystem
            name = filesystem.device.name if filesystem.device else "md0"
            self.signatures[name] = Signature(filesystem.kind, filesystem.uuid)
            root = mount.source[len(mount.parent.path) :] if mount.parent else "/"
            self.mounts.append(Mounted(mount.path, name, root))
            self.installed.ours[mount.path] = units.wanted_files(plan)[units.unit_path(mount.path)]
        self.memory = plan.finished_memory()
        return self

    def reboot(self):
        del self.mounts[1:]

    def stop_start(self):
        self.reboot()
        self.devices.pop("md0", None)
        self.groups = []
        self.signatures.update((name, Signature()) for name in self.devices if name[0] == "s")


def prepared(store=None, *volumes, count=2):
    machine = Machine(count)
    return machine.carry_out(machine.decide(store, *volumes))


def writes(plan):
    return bool(plan.written or plan.erase or any(each.make for each in plan.filesystems))


def erased(plan):
    return {disk.name: bool(found) for disk, found in plan.erase.items()}


@pytest.mark.parametrize("store", [RAID0, RAID10, MOUNT, LVM, {**RAID0, "arrayDisks": 3}])
def test_a_layout_is_made_once_kept_over_a_reboot_and_made_anew_after_a_stop(store):
    machine = Machine(4)
    first = machine.decide(store)
    assert len(first.written) == 4 and not first.erase
    machine.carry_out(first)
    replay = machine.decide(store)
    assert not writes(replay) and all(mount.mounted for mount in replay.mounts)
    assert replay.finished_memory() == machine.memory
    assert units.wanted_files(replay) == units.wanted_files(first)
    machine.reboot()
    assert not writes(machine.decide(store))
    machine.stop_start()
    again = machine.decide(store)
    assert len(again.written) == 4
    assert not {each.uuid for each in again.filesystems} & {e.uuid for e in first.filesystems}


@pytest.mark.parametrize(
    ("count", "now_named", "chosen"), [(1, "ebs", "s1"), (2, "ebs", None), (2, "s2", "s2")]
)
def test_a_name_that_meant_instance_store_never_comes_to_mean_a_volume(
    monkeypatch, count, now_named, chosen
):
    devices = Machine(count).devices
    monkeypatch.setattr(facts.naming, "find", lambda *_: devices[now_named])
    inventory = Inventory(devices.values(), [], [])
    found = facts._find(inventory, "/dev/nvme1n1", {"/dev/nvme1n1": "AWSBEFORETHESTOP"})
    assert found is devices.get(chosen)


SIGNATURES = st.builds(
    Signature,
    st.sampled_from(["", "xfs", "ext4", "swap", ARRAY_MEMBER, PHYSICAL_VOLUME, SEVERAL]),
    st.sampled_from(["a", "b"]),
    table=st.sampled_from(["", "", "gpt"]),
    label=st.sampled_from(["", "x:kubernetes"]),
    level=st.sampled_from(["raid0", "raid10"]),
    members=st.integers(1, 5),
    unfinished=st.booleans(),
)


@given(
    st.dictionaries(st.sampled_from(["s1", "s2", "s3", "s4", "ebs"]), SIGNATURES, max_size=3),
    st.sampled_from([RAID0, RAID10, MOUNT, LVM]),
    st.booleans(),
)
def test_without_wipe_no_disk_with_a_signature_is_written(signatures, store, after_a_killed_run):
    machine = Machine(4)
    if after_a_killed_run:
        machine.memory = machine.decide(store, VOLUME).memory
    machine.signatures.update(signatures)
    try:
        plan = machine.decide(store, VOLUME)
    except StepError:
        assert any(signatures.values())
    else:
        assert not plan.erase and not any(signatures.get(disk.name) for disk in plan.written)


@pytest.mark.parametrize(
    ("signature", "found"),
    [
        (Signature("ext4", "1", label="photos"), "an ext4 filesystem 'photos'"),
        (Signature(table="dos"), "a dos partition table"),
        (Signature("xfs", "1", table="gpt"), "an xfs filesystem and a gpt partition table"),
        (Signature("xfs", "1", unfinished=True), "an unfinished xfs filesystem"),
        (Signature("crypto_LUKS", "1"), "crypto_LUKS data"),
        (Signature(PHYSICAL_VOLUME, "1"), "an LVM physical volume"),
        (Signature(SEVERAL), "several conflicting signatures"),
    ],
)
def test_another_signature_is_refused_by_name_and_wiped_once_if_asked(signature, found):
    machine, wiping = Machine(ebs=signature), {**VOLUME, "wipe": True}
    machine.refuses(f"holds {found}.*Add `wipe: true`", None, VOLUME)
    plan = machine.decide(None, wiping)
    assert erased(plan) == {"ebs": True}
    machine.memory = plan.memory
    assert erased(machine.decide(None, wiping)) == {"ebs": True}
    machine.signatures["ebs"] = Signature("ext4", "made since")
    machine.refuses("has had its one turn", None, wiping)
    machine.memory, machine.signatures["ebs"] = plan.finished_memory(), signature
    machine.refuses("has had its one turn", None, wiping)


def test_a_wipe_left_in_the_input_does_not_erase_what_was_written_since():
    machine = prepared({**RAID0, "wipe": True})
    machine.refuses("has had its one turn", {**LVM, "wipe": True})
    machine.memory = machine.decide(RAID0).finished_memory()
    plan = machine.decide({**LVM, "wipe": True})
    assert erased(plan) == {"s1": True, "s2": True}
    assert [each.name for each in plan.deactivate] == ["md0"] and len(plan.unmount) == 5


def test_the_filesystem_asked_for_is_kept_even_with_wipe():
    assert not writes(Machine(ebs=XFS).decide(None, {**VOLUME, "wipe": True}))


def test_xens_new_ext3_disks_are_wiped_after_every_stop():
    machine = Machine(0)
    machine.add("xvdc", Signature("ext3", "1"), "xvdc", model=INSTANCE_STORE_MODEL)
    machine.memory = machine.decide({**MOUNT, "wipe": True}).finished_memory()
    machine.signatures["xvdc"] = Signature("ext3", "2")
    assert erased(machine.decide({**MOUNT, "wipe": True})) == {"xvdc": True}


@pytest.mark.parametrize("name", ["root", "root1", "root2"])
def test_the_root_disk_is_refused_even_with_wipe(name):
    machine = Machine()
    machine.add("root2", lower=["root"], is_partition=True)
    machine.refuses("holds the root filesystem", None, {**VOLUME, "wipe": True}, on=name)


def test_a_disk_in_use_is_refused_even_with_wipe():
    wiping = {**VOLUME, "wipe": True}
    machine = Machine(ebs=XFS)
    machine.mounts.append(Mounted("/theirs", "ebs"))
    machine.refuses("mounted on /theirs", None, wiping)
    machine.refuses("mounted on /theirs", None, {**wiping, "filesystem": "ext4"})
    machine = Machine()
    machine.add("dm-9", identity="CRYPT-PLAIN", lower=["ebs"], mapper_name="vault")
    machine.refuses("in use by /dev/mapper/vault", None, wiping)
    machine.swap = ["dm-9"]
    machine.refuses("holds swap", None, wiping)
    machine = Machine()
    machine.make_array(label="theirs")
    machine.refuses("S2.*which the input doesn't wipe", None, wiping, on="s1")


def test_a_volume_whose_filesystem_has_vanished_is_not_formatted():
    machine = prepared(None, VOLUME)
    machine.reboot()
    machine.signatures["ebs"] = Signature()
    machine.refuses("may be damaged", None, VOLUME)


def test_half_made_work_is_redone_and_finished_work_is_kept():
    machine = Machine()
    first = machine.decide(RAID0, VOLUME)
    machine.memory = first.memory
    machine.make_array(first.array.uuid)
    del machine.devices["md0"]
    machine.signatures["s2"] = Signature()
    machine.signatures["ebs"] = Signature("xfs", first.filesystems[1].uuid, unfinished=True)
    assert erased(machine.decide(RAID0, VOLUME)) == {"s1": False, "ebs": False}
    # Someone may have mounted a finished filesystem since, though the run never got to say so.
    machine.carry_out(first).memory = first.memory
    machine.reboot()
    assert not writes(machine.decide(RAID0, VOLUME))
    machine.refuses("Add `wipe: true`", LVM)


def test_a_half_made_group_is_redone_unless_it_has_volumes():
    machine = Machine()
    first = machine.decide(LVM)
    machine.memory = first.memory
    uuids = {disk.name: uuid for disk, uuid in first.new_physical_volumes.items()}
    machine.signatures["s1"] = Signature(PHYSICAL_VOLUME, uuids["s1"])
    assert erased(machine.decide(LVM)) == {"s1": False}
    machine.make_group(uuids, theirs=2)
    assert not writes(machine.decide(LVM))
    machine.refuses("volume group 'instancestore'.*Add `wipe: true`", RAID0)


def test_a_volume_that_lvcreate_did_not_finish_is_removed_before_sizes_are_judged():
    machine = Machine()
    machine.make_group({"s1": "1", "s2": "2"}, **{UNFINISHED_VOLUME: 5118})
    plan = machine.decide(sized("100%"))
    assert plan.remove_unfinished_volume and not plan.new_logical_volumes
    machine.make_group({"s1": "1", "s2": "2"}, theirs=2)
    assert not machine.decide(sized("50%")).remove_unfinished_volume


@pytest.mark.parametrize(("name", "label"), [("md127", "any:kubernetes"), ("md5", "kubernetes")])
def test_the_array_is_found_under_any_name(name, label):
    machine = Machine(**{name: XFS})
    machine.make_array(name=name, label=label)
    machine.signatures[name] = XFS
    plan = machine.decide(RAID0)
    assert not writes(plan) and plan.filesystems[0].path == f"/dev/{name}"
    del machine.devices[name]
    plan = machine.decide(RAID0)
    assert plan.assemble and not writes(plan)


@pytest.mark.parametrize("store", [RAID0, MOUNT, LVM])
def test_a_failed_disk_is_an_error_and_another_instance_type_is_not(store):
    machine = prepared(store)
    machine.reboot()
    machine.devices.pop("md0", None)
    del machine.devices["s2"]
    machine.refuses("has lost S2", store)
    del machine.devices["s1"]
    machine.refuses("has lost S1, S2", store)
    machine.type = "m5"
    plan = machine.decide(store)
    assert "no instance store" in plan.notes[0] and not units.wanted_files(plan)
    machine.refuses("the input requires it", {**store, "required": True})


def test_a_degraded_mirror_is_used_and_reported():
    machine = prepared(RAID10, count=4)
    del machine.devices["s4"]
    machine.devices["md0"].lower = ["s1", "s2", "s3"]
    plan = machine.decide(RAID10)
    assert not writes(plan) and "degraded" in plan.notes[0]


def test_disks_keep_their_roles_and_numbers_in_any_order():
    for store in (MOUNT, {**RAID0, "arrayDisks": 2}):
        machine = prepared(store, count=4)
        before = {mount.path: mount.filesystem.uuid for mount in machine.decide(store).mounts}
        machine.reboot()
        machine.devices = dict(reversed(list(machine.devices.items())))
        plan = machine.decide(store)
        assert not writes(plan) and {e.path: e.filesystem.uuid for e in plan.mounts} == before


def test_one_more_directory_is_the_only_new_mount():
    machine = prepared({**RAID0, "directories": ["/var/lib/kubelet"]})
    plan = machine.decide({**RAID0, "directories": ["/var/lib/kubelet", "/srv/x"]})
    assert [mount.source for mount in plan.mounts if not mount.mounted] == [
        "/mnt/k8s-disks/0/srv-x"
    ]


def test_the_scripts_work_is_adopted_without_a_file_written():
    machine = prepared(
        {**RAID0, "directories": ["/var/lib/kubelet", "/var/lib/containerd", "/var/log/pods"]}
    )
    machine.installed.by_script, machine.installed.ours = set(machine.installed.ours), {}
    machine.memory = {}
    plan = machine.decide(RAID0)
    assert all(mount.adopted for mount in plan.mounts) and not units.wanted_files(plan)


def test_a_path_that_is_taken_is_refused():
    machine = Machine()
    machine.mounts.append(Mounted("/var/lib/kubelet/pods/1/volumes/token", "0:50"))
    machine.refuses("drain the node", RAID0)
    machine.mounts.append(Mounted("/data", "0:51"))
    machine.refuses("another filesystem is mounted on /data", None, VOLUME)
    machine.reboot()
    machine.installed.by_others["/data"] = "/etc/fstab"
    machine.refuses("/etc/fstab mounts something else", None, VOLUME)


def test_a_mount_that_left_the_input_stays_until_it_is_unmounted():
    machine = prepared(None, VOLUME)
    plan = machine.decide()
    assert "stays mounted" in plan.notes[0] and units.unit_path("/data") in units.wanted_files(plan)
    machine.reboot()
    assert not units.wanted_files(machine.decide())


@pytest.mark.parametrize(("spare", "grows"), [(0, False), (8 * 2**20, False), (GIB, True)])
def test_a_filesystem_grows_with_its_volume(spare, grows):
    machine = prepared(None, VOLUME)
    machine.sizes["ebs"] = 10 * GIB - spare
    assert machine.decide(None, VOLUME).filesystems[0].grow is grows


def sized(*sizes):
    volumes = [{"name": name, "size": size} for name, size in zip("abc", sizes)]
    return {**LVM, "logicalVolumes": volumes}


def test_logical_volumes_fit_grow_and_never_shrink():
    machine = Machine()
    first = machine.decide(sized("1GiB", "50%"))
    assert [each[1:] for each in first.new_logical_volumes] == [(2, 256), (2, 2558)]
    assert machine.decide(sized("100%")).new_logical_volumes[0][2] == 5118
    machine.refuses("needs 15.0 GiB, and the group has 10.0 GiB", sized("50%", "15GiB"))
    machine.memory = first.finished_memory()
    machine.make_group({"s1": "1", "s2": "2"}, a=256, b=2558, theirs=2)
    assert not machine.decide(sized("1GiB", "50%")).extend
    grown = machine.decide(sized("2GiB", "50%"))
    assert grown.extend == {"a": 512}
    machine.memory = grown.memory
    assert machine.decide(sized("2GiB", "50%")).extend == {"a": 512}
    machine.refuses("shrinking it would lose data", sized("1GiB", "40%"))


def test_a_groups_name_may_not_be_taken_by_other_disks():
    machine = Machine()
    machine.make_group({"ebs": "1"})
    machine.refuses("exists on other disks", LVM)


def test_each_service_asserts_the_mounts_that_it_needs():
    plan = Machine().decide(LVM, {**VOLUME, "mountPath": "/var/lib/containerd", "services": ["db"]})
    files = units.wanted_files(plan)
    for service in ("kubelet", "containerd", "db"):
        guard = files[units.guard_path(f"{service}.service")]
        assert "AssertPathIsMountPoint=/var/lib/containerd\n" in guard
        assert (units.GROUP_ACTIVE in guard) is (service == "kubelet")
    assert not any("Requires=" in text or "Before=local-fs" in text for text in files.values())
