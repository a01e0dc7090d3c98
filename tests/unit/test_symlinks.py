import os

import pytest

from rigs.tree import Root, check_step

PATH = "/usr/local/bin/tool"


def link(target, **more):
    return {"symlinks": [{"path": PATH, "target": target, **more}]}


def repoint(root):
    (root / PATH).unlink()
    (root / PATH).symlink_to("elsewhere")


def stock_link(root):
    (root / PATH).parent.mkdir(parents=True)
    (root / PATH).symlink_to("/stock")


@pytest.mark.parametrize(
    "prepare", [lambda root: None, stock_link, lambda root: root.write(PATH, "stock", 0o755)]
)
def test_a_link_goes_through_its_whole_life(tmp_path, prepare):
    one, two = link("/opt/one", replace=True), link("../two", replace=True)
    check_step(tmp_path, one, two, drift=repoint, prepare=prepare)


def test_a_file_gives_way_only_when_the_entry_says_so(tmp_path):
    root = Root(tmp_path)
    root.write(PATH, "data")
    assert "add `replace: true`" in root.fails(link("/opt/one"))


def test_a_directory_never_gives_way(tmp_path):
    root = Root(tmp_path)
    (root / PATH).mkdir(parents=True)
    assert "move it out of the way" in root.fails(link("/opt/one", replace=True))


def test_a_link_to_itself_is_refused(tmp_path):
    assert "point at itself" in Root(tmp_path).refuses(link("tool"))


def test_a_repointed_link_outlives_its_entry(tmp_path):
    root = Root(tmp_path)
    root.apply(link("/opt/one"))
    repoint(root)
    root.apply({})
    assert os.readlink(root / PATH) == "elsewhere"


def test_files_follow_a_link_that_is_repointed(tmp_path):
    def spec(version):
        return {
            "files": [{"path": "/opt/current/config", "content": "x"}],
            "symlinks": [{"path": "/opt/current", "target": f"releases/{version}"}],
        }

    check_step(tmp_path, spec(1), spec(2), lambda root: root.write("/opt/releases/1/config", ""))


def test_a_link_takes_the_place_of_a_directory_that_nodeprep_made_in_passing(tmp_path):
    plain = {"files": [{"path": "/opt/current/etc/config", "content": "x"}]}
    linked = {**plain, "symlinks": [{"path": "/opt/current", "target": "release"}]}
    check_step(tmp_path, plain, linked, lambda root: root.write("/opt/current/etc/config", ""))
