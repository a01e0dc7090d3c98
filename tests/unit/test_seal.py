import itertools
import os

import pytest

from nodeprep.host import mutations
from rigs.tree import KILLED, Root, document, nodeprep

SECRET = "hunter2-of-the-build"
SPEC = {"files": [{"path": "/etc/token", "content": SECRET, "mode": "0600"}]}


def built(folder):
    root = Root(folder)
    root.write("/etc/token", "an earlier " + SECRET)
    root.apply(SPEC)
    return root


def bookkeeping(root):
    return sorted(str(path) for path in root.path.glob("var/lib/nodeprep*/**/*"))


def test_what_was_applied_stays_and_all_knowledge_of_it_goes(tmp_path):
    root = built(tmp_path)
    root.write("/etc/nodeprep/config.d/10.yaml", document({}))
    before = root.state(identity=True)
    assert bookkeeping(root)
    assert root.run("seal").report["changed"]
    assert bookkeeping(root) == []
    assert root.run("seal").report["changed"] == 0
    assert root.apply().steps == {}
    assert root.state(identity=True) == before


def test_a_seal_that_is_killed_never_lets_a_run_undo_the_build(tmp_path):
    for moment in itertools.count():
        root = built(tmp_path / str(moment))
        child = os.fork()
        if child == 0:
            left = itertools.count(moment, -1)
            mutations.observers.append(lambda *_, left=left: next(left) or os._exit(KILLED))
            os._exit(nodeprep("seal", "--root", root.path).status)
        status = os.WEXITSTATUS(os.waitpid(child, 0)[1])
        root.apply()
        assert (root / "/etc/token").read_text() == SECRET
        root.run("seal")
        assert bookkeeping(root) == []
        if status != KILLED:
            break
    assert status == 0 and moment > 4


@pytest.mark.parametrize(
    ("path", "named"),
    [
        ("/etc/kubernetes/pki/ca.crt", "/etc/kubernetes/pki/ca.crt"),
        ("/etc/eks/kubelet/environment", "/etc/eks/kubelet/environment"),
        ("/var/lib/kubelet/pki/kubelet-server-current.pem", "/var/lib/kubelet/pki"),
        ("/var/lib/kubelet/pods/1/etc-hosts", "/var/lib/kubelet/pods"),
    ],
)
def test_a_joined_node_is_refused_with_the_evidence(tmp_path, path, named):
    root = built(tmp_path)
    root.write(path, "")
    before = bookkeeping(root)
    assert f"  {named} holds" in root.run("seal", status=2).stderr
    assert bookkeeping(root) == before


def test_a_failed_build_is_refused_until_a_run_succeeds(tmp_path):
    root = Root(tmp_path)
    root.write("/etc/token/in-the-way", "")
    root.apply(SPEC, status=1)
    assert "file:/etc/token failed" in root.run("seal", status=2).stderr
    root.apply({})
    root.run("seal")


def test_it_says_what_the_image_will_lack_and_which_secret_it_keeps(tmp_path):
    root = Root(tmp_path)
    proxy = {"http": f"http://me:{SECRET}@proxy.example.com:3128"}
    root.apply({"packages": ["lvm2"], "labels": {"team": "a"}, "proxy": proxy})
    sealed = root.run("seal")
    lacks, keeps = sealed.report["notices"]
    assert "package:lvm2" in lacks and "label:team" in lacks
    assert "/etc/nodeprep/proxy.env" in keeps
    assert SECRET not in sealed.stdout


def test_a_link_among_the_records_is_not_followed(tmp_path):
    root = built(tmp_path)
    root.write("/srv/data", "mine")
    (root / "/var/lib/nodeprep/link").symlink_to("/srv")
    root.run("seal")
    assert (root / "/srv/data").read_text() == "mine"
