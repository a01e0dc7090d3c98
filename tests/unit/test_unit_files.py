import pytest

from rigs.tree import Root, check_step, document

UNIT = "/etc/systemd/system/app.service"


def unit(value, **more):
    drop_in = {"name": "50-value", "content": f"[Service]\nEnvironment=V={value}\n"}
    return {"units": [{"name": "app", "content": "[Service]\n", "dropIns": [drop_in], **more}]}


def test_unit_files_go_through_their_whole_life_on_a_tree(tmp_path):
    check_step(tmp_path, unit(1), unit(2), lambda root: root.write(UNIT, "edited"))


def test_a_tree_gets_the_files_and_skips_the_state(tmp_path):
    root = Root(tmp_path)
    outcome = root.apply(unit(1, enabled=True))
    assert outcome.with_status("skipped") == ["unit:app.service"]
    assert "V=1" in root.read(f"{UNIT}.d/50-value.conf")


def test_drop_ins_from_two_sources_add_up(tmp_path):
    root = Root(tmp_path)
    baked = {"units": [{"name": "app", "dropIns": [{"name": "10.conf", "content": "[Unit]"}]}]}
    root.write("/etc/nodeprep/config.d/a.yaml", document(baked))
    root.apply(unit(1))
    assert {path.name for path in (root / f"{UNIT}.d").iterdir()} == {"10.conf", "50-value.conf"}


def test_content_is_not_written_through_a_mask(tmp_path):
    root = Root(tmp_path)
    (root / UNIT).parent.mkdir(parents=True)
    (root / UNIT).symlink_to("/dev/null")
    assert "is masked" in root.fails(unit(1))


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"name": "app"}, "nothing is asked"),
        ({"name": "../app", "enabled": True}, "a unit's name"),
        ({"name": "-app", "enabled": True}, "a unit's name"),
        ({"name": "app*", "enabled": True}, "a unit's name"),
        ({"name": "app.Timer", "enabled": True}, "ends in .timer"),
        ({"name": "app@.service", "state": "started"}, "app@one.service"),
        ({"name": "app@", "state": "started"}, "app@one.service"),
        ({"name": "kubelet", "state": "started"}, "started by the hand-off"),
        ({"name": "app", "masked": True, "enabled": True}, "can't be masked"),
        ({"name": "app", "content": "ExecStart=/bin/true"}, "has no section"),
        ({"name": "app", "dropIns": [{"name": "../x", "content": "[Unit]"}]}, "a file name"),
    ],
)
def test_a_bad_entry_is_refused(tmp_path, entry, message):
    assert message in Root(tmp_path).refuses({"units": [entry]})
