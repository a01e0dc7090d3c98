from rigs.tree import check_step


def files(content, **more):
    return {"files": [{"path": "/etc/example/a.conf", "content": content, **more}]}


def test_a_file_goes_through_its_whole_life(tmp_path):
    check_step(
        tmp_path,
        files("one\n"),
        files("two\n", mode="0600"),
        drift=lambda root: root.write("/etc/example/a.conf", "edited"),
    )
