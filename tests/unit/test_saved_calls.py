"""Which saved calls a new call of bootstrap.sh replaces, and what is given together with them."""

import pytest

from nodeprep.config.errors import InputError
from nodeprep.handoff import origin
from nodeprep.host.machine import Host
from nodeprep.node import calls
from nodeprep.node.converge import Job, converge
from nodeprep.node.inputs import Wanted
from nodeprep.node.saved import SavedInputs, open_records
from rigs.tree import Root

EKS = "--node-labels=eks.amazonaws.com/nodegroup=workers"
CALLS = "/etc/eks/bootstrap.sh demo\n"


class Tree(Root):
    def script(self, name, text=CALLS):
        self.write(f"{origin.SCRIPTS}/{name}", text)

    def call(self, words="", script="", name="demo", **environ):
        if script and not (self / f"{origin.SCRIPTS}/{script}").exists():
            self.script(script)
        host = Host(str(self.path), environ=environ)
        given = calls.as_input(host, [name, "--kubelet-extra-args", words], script)
        return converge(host, Job("bootstrap", given=[given]))

    @property
    def saved(self):
        return SavedInputs(open_records(Host(str(self.path))))

    @property
    def request(self):
        return Wanted(self.saved.all()).request


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


def test_on_a_tree_the_hand_off_is_skipped(tree):
    assert [(step.id, step.status) for step in tree.call().steps] == [
        ("handoff:cluster", "skipped")
    ]


def test_a_later_call_replaces_the_earlier_one_of_its_own_kind(tree):
    tree.call("--node-labels=a=1 --v=4")
    tree.call(f"{EKS},old=1")
    tree.call("--node-labels=b=1")
    tree.call(EKS)
    assert tree.saved.names == ["bootstrap", "bootstrap:generated"]
    assert set(tree.request.labels) == {"b", "eks.amazonaws.com/nodegroup"}
    assert tree.request.flags == {}


def test_calls_of_different_scripts_merge_even_with_copied_labels(tree):
    tree.call(f"{EKS},team=a --max-pods=100", "part-001")
    tree.call(f"{EKS} --max-pods=29", "part-002")
    assert (tree.request.labels["team"], tree.request.max_pods) == ("a", 100)


def test_a_call_repeated_by_hand_corrects_its_proxy_and_nothing_else(tree):
    tree.call("--v=4", "part-001", https_proxy="http://wrong:1")
    tree.call("--v=4", https_proxy="http://right:1")
    tree.call("--v=4")
    (saved,) = tree.saved.all()
    assert saved.name == "bootstrap:part-001"
    assert calls.SavedCall(saved).passed_on == {"https_proxy": "http://right:1"}


def test_a_replay_from_a_copy_of_the_user_data_changes_nothing(tree):
    tree.call("--v=1", "part-001")
    tree.call("--max-pods=9", "part-002")
    tree.call("--v=1")
    assert tree.saved.names == ["bootstrap:part-001", "bootstrap:part-002"]
    tree.call("--v=2")
    assert tree.saved.names == ["bootstrap"]


def test_the_call_of_a_script_that_no_longer_calls_goes_away(tree):
    tree.call("--v=1", "part-001")
    tree.call("--max-pods=9", "part-002")
    tree.script("part-001", "true\n")
    tree.call("--max-pods=9", "part-002")
    assert tree.saved.names == ["bootstrap:part-002"]


@pytest.mark.parametrize(("text", "kept"), [(CALLS, 1), (CALLS * 2, 2)])
def test_one_scripts_calls_of_two_kinds(tree, text, kept):
    tree.script("part-001", text)
    tree.call(EKS, "part-001")
    tree.call("--v=1", "part-001")
    assert len(tree.saved.names) == kept


def test_script_order_decides_between_two_users_calls(tree):
    tree.call("--v=2", "part-002")
    tree.call("--v=1", "part-001")
    assert tree.request.flags == {"v": "2"}


def test_another_cluster(tree):
    tree.call("--v=1", "part-001")
    tree.call(EKS, "part-002")
    with pytest.raises(InputError, match="of the same user-data"):
        tree.call(EKS, "part-002", name="second")
    report = tree.call("--v=1", "part-001", name="second")
    assert "are dropped" in report.notices[0]
    assert (tree.saved.names, tree.request.name) == (["bootstrap:part-001"], "second")


def test_forget_takes_one_call_or_all(tree):
    for script in ("part-001", "part-002", "part-003"):
        tree.call(f"--node-labels={script}=1", script)
    tree.run("forget", None, "bootstrap:part-002")
    assert set(tree.request.labels) == {"part-001", "part-003"}
    tree.run("forget", None, "bootstrap")
    assert tree.request is None
    assert "none is saved" in tree.run("forget", None, "bootstrap", status=2).stderr


def test_an_unreadable_source_never_replaces_its_saved_input(tree):
    tree.apply({"files": [{"path": "/etc/a", "content": "a"}]})
    refused = tree.apply(None, "-c", tree.path / "absent", "--name", "test", status=2)
    assert "can't be read" in refused.stderr
    assert tree.apply().with_status("unchanged") == ["file:/etc/a"]


@pytest.mark.parametrize(
    ("given", "refused", "corrects"),
    [
        ("bootstrap", "bootstrap:part-001", True),
        ("bootstrap:generated", "bootstrap:part-001", False),
        ("bootstrap:part-002", "bootstrap:part-001", False),
        ("bootstrap:part-001:generated", "bootstrap:part-001", True),
    ],
)
def test_which_call_corrects_a_refused_one(given, refused, corrects):
    assert calls.corrects(given, refused) == corrects


@pytest.mark.parametrize(
    ("caller", "later"),
    [(("part-001", 7), "runcmd"), (("runcmd", 7), ""), (("", 7), "runcmd"), (("part-001", 0), "")],
)
def test_the_script_that_kubelet_waits_for(tree, caller, later):
    tree.script("part-001")
    tree.script("runcmd", "nodeprep apply\n")
    tree.script("vendor/part-001")
    tree.script("zz", "true\n")
    assert origin.later_script(Host(str(tree.path)), origin.Origin(*caller)) == later
