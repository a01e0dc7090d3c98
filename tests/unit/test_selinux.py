"""Real libselinux and real extended attributes, on a tree that has a small policy."""

import os

import pytest

from rigs.tree import Root, needs_root

pytestmark = needs_root
CONTEXTS = "/etc/selinux/targeted/contexts"
FILE = "/etc/app/app.conf"


def label(kind):
    return f"system_u:object_r:{kind}:s0"


def kind_of(root, path):
    return (
        os.getxattr(root / path, "security.selinux", follow_symlinks=False).decode().split(":")[2]
    )


def relabel(root, path, kind):
    os.setxattr(root / path, "security.selinux", label(kind).encode() + b"\0")


def file(**more):
    return {"files": [{"path": FILE, "content": "x", **more}]}


@pytest.fixture
def root(tmp_path):
    root = Root(tmp_path)
    root.write("/etc/selinux/config", "SELINUX=enforcing\nSELINUXTYPE=targeted\n")
    rules = [
        ("/.*", "", "default_t"),
        ("/etc/app", "-d", "app_dir_t"),
        ("/etc/app/.*", "-l", "app_link_t"),
        (r"/etc/app/.*\.conf", "--", "app_conf_t"),
        (r"/run/app\.lock", "--", "app_lock_t"),
    ]
    text = "".join(f"{path} {only} {label(kind)}\n" for path, only, kind in rules)
    root.write(f"{CONTEXTS}/files/file_contexts", text)
    root.write(f"{CONTEXTS}/customizable_types", "container_file_t\n")
    return root


def test_everything_gets_the_label_of_its_final_path(root):
    root.write("/opt/moved", "")
    relabel(root, "/opt/moved", "tmp_t")
    root.apply(
        {
            **file(),
            "moves": [{"from": "/opt/moved", "to": "/etc/app/moved.conf"}],
            "lines": [{"path": "/etc/app/edited.conf", "line": "a"}],
            "symlinks": [{"path": "/etc/app/link", "target": "app.conf"}],
            "lockFiles": ["/run/app.lock"],
        }
    )
    wanted = {"/etc/app": "app_dir_t", "/etc/app/link": "app_link_t", "/run/app.lock": "app_lock_t"}
    wanted.update({f"/etc/app/{name}.conf": "app_conf_t" for name in ("app", "moved", "edited")})
    assert {path: kind_of(root, path) for path in wanted} == wanted


def test_a_wrong_label_is_drift(root):
    root.apply({**file(), "directories": [{"path": "/etc/app"}]})
    relabel(root, FILE, "tmp_t")
    relabel(root, "/etc/app", "tmp_t")
    assert root.plan().report["changed"] == root.apply().report["changed"] == 2
    assert (kind_of(root, FILE), kind_of(root, "/etc/app")) == ("app_conf_t", "app_dir_t")


def test_a_type_that_programs_set_themselves_is_not_drift(root):
    root.apply({"directories": [{"path": "/etc/app"}]})
    relabel(root, "/etc/app", "container_file_t")
    assert root.apply().report["changed"] == 0


def test_a_given_label_holds_until_it_is_dropped(root):
    root.apply(file(selinuxLabel=label("own_t")))
    assert (kind_of(root, FILE), root.apply().report["changed"]) == ("own_t", 0)
    root.apply(file())
    assert kind_of(root, FILE) == "app_conf_t"


def test_a_replay_does_not_load_the_policy(root, monkeypatch):
    root.apply(file())
    monkeypatch.delattr("nodeprep.host.selinux._Database")
    assert root.apply().report["changed"] == 0


def test_without_selinux_the_report_says_that_no_label_is_set(root):
    root.write("/etc/selinux/config", "SELINUX=disabled\n")
    outcome = root.apply(file(selinuxLabel=label("own_t")))
    assert "SELinux is off" in outcome.steps[f"file:{FILE}"]["detail"]
