import os

import pytest

from rigs.tree import NOBODY, Root, check_step, needs_root


def directory(path="/srv/app/data", **more):
    return {"directories": [{"path": path, **more}]}


@pytest.mark.parametrize("existing", [False, True])
def test_a_directory_goes_through_its_whole_life(tmp_path, existing):
    check_step(
        tmp_path,
        directory(mode="0750"),
        directory(mode="1777"),
        drift=lambda root: (root / "/srv/app/data").chmod(0o700),
        prepare=lambda root: existing and root.write("/srv/app/data/file", ""),
    )


def test_what_an_entry_leaves_out_is_left_alone(tmp_path):
    root = Root(tmp_path)
    (root / "/run").chmod(0o1777)
    assert root.apply(directory("/run")).report["changed"] == 0
    root.apply({})
    assert root.mode("/run") == 0o1777


@needs_root
def test_a_dropped_attribute_goes_back(tmp_path):
    root = Root(tmp_path)
    root.apply(directory(mode="0700", owner=NOBODY))
    assert (root / "/srv/app/data").stat().st_uid == NOBODY
    root.apply(directory(mode="0700"))
    assert ((root / "/srv/app/data").stat().st_uid, root.mode("/srv/app/data")) == (0, 0o700)


def test_a_directory_with_data_stays_and_stays_private(tmp_path):
    root = Root(tmp_path)
    root.apply(directory(mode="0700"))
    root.write("/srv/app/data/key", "")
    assert "not empty" in root.apply({}).steps["directory:/srv/app/data"]["detail"]
    assert (os.listdir(root / "/srv/app/data"), root.mode("/srv/app/data")) == (["key"], 0o700)


def test_a_file_in_its_place_is_not_touched(tmp_path):
    root = Root(tmp_path)
    root.write("/srv/app/data", "data")
    assert "is not a directory" in root.fails(directory())
