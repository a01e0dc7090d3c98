"""The runner and the ordering, with stand-in steps beside real ones."""

import cProfile
import pstats

import pytest

from nodeprep.config.errors import StepError
from nodeprep.config.loader import load_documents
from nodeprep.engine.context import Context
from nodeprep.engine.records import Records
from nodeprep.engine.runner import run_steps
from nodeprep.engine.step import Change, Phase, Skipped, Step
from nodeprep.host.machine import Host
from nodeprep.steps import registry
from nodeprep.steps.assembly import assemble
from rigs.soak import SOAK
from rigs.tree import Root, document


class Doing(Step):
    def __init__(self, name, phase, action=lambda: None, **attributes):
        super().__init__(name)
        self.phase, self._action = phase, action
        vars(self).update(attributes)

    def observe(self, context):
        yield Change("act", self._action)


def raising(error):
    def action():
        raise error

    return action


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def run(root, spec, *more, plan=False):
    host = Host(str(root.path), read_only=plan)
    steps = assemble(load_documents(document(spec), "in.yaml"))[0]
    context = Context(host, Records(host.files, ""), registry.undo)
    return {result.id: result for result in run_steps(context, [*steps, *more]).steps}


def files(*paths):
    return [{"path": path, "content": ""} for path in paths]


def test_the_user_never_orders_steps(root):
    spec = {
        "files": files("/data/app/a", "/srv/b/c/d", "/etc/yum.repos.d/a.repo", "/opt/app/b"),
        "lines": [{"path": "/etc/apt/sources.list", "block": "deb"}],
        "directories": [{"path": path} for path in ("/srv/b/c", "/data", "/srv/b", "/database")],
        "symlinks": [{"path": "/opt/app", "target": "../data/app"}],
        "lockFiles": ["/run/a.lock", "/data/a.lock"],
    }
    others = [
        Doing("command:late", Phase.BEFORE_JOIN),
        Doing("storage:data", Phase.STORAGE, mounts=["/data"]),
        Doing("command:early", Phase.BEFORE_STORAGE),
        Doing("packages:all", Phase.PACKAGES),
    ]
    assert list(run(root, spec, *others)) == [
        "lockFile:/run/a.lock",
        "file:/etc/yum.repos.d/a.repo",
        "block:/etc/apt/sources.list#default",
        "packages:all",
        "directory:/database",
        "symlink:/opt/app",
        "directory:/srv/b",
        "directory:/srv/b/c",
        "file:/srv/b/c/d",
        "command:early",
        "storage:data",
        "directory:/data",
        "lockFile:/data/a.lock",
        "file:/data/app/a",
        "file:/opt/app/b",
        "command:late",
    ]


def test_a_stock_link_onto_storage_is_seen_and_removal_waits_for_storage(root):
    (root / "/srv").symlink_to("data")
    storage = Doing("storage:data", Phase.STORAGE, mounts=["/data"])
    for spec in ({"files": files("/srv/a")}, {}):
        assert list(run(root, spec, storage)) == ["storage:data", "file:/srv/a"]


@pytest.mark.parametrize(
    "other",
    [
        {"directories": [{"path": "/etc/a"}]},
        {"directories": [{"path": "/etc/a/below"}]},
        {"symlinks": [{"path": "/etc/a", "target": "b"}]},
        {"lines": [{"path": "/etc/a", "line": "b"}]},
        {"moves": [{"from": "/etc/a", "to": "/b"}]},
        {"moves": [{"from": "/b", "to": "/etc/a"}]},
        {"lockFiles": ["/etc/a"]},
        {"units": [{"name": "a", "content": "[Unit]"}]},
    ],
)
def test_two_steps_that_would_fight_are_refused(root, other):
    message = root.refuses({"files": files("/etc/a", "/etc/systemd/system/a.service"), **other})
    assert "file:/etc/" in message
    assert message.count("input.yaml:") == 2


def test_a_file_that_the_joiner_generates_is_refused_beside_a_cluster(root):
    spec = {"files": files("/etc/kubernetes/kubelet/kubelet-config.json")}
    cluster = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {cluster: {name: a}}\n"
    assert "set spec.kubelet.config" in root.refuses(f"{document(spec)}---\n{cluster}")
    assert root.apply(spec).report["changed"] == 1


def test_a_chain_of_moves_is_refused(root):
    assert "both set /b" in root.refuses(
        {"moves": [{"from": "/a", "to": "/b"}, {"from": "/b", "to": "/c"}]}
    )


def test_a_fight_through_a_link_fails_instead_of_flapping(root):
    (root / "/lib").symlink_to("usr/lib")
    outcome = root.apply({"files": files("/lib/a", "/usr/lib/a")}, status=1)
    assert "file:/lib/a writes /usr/lib/a too" in outcome.stderr


def test_a_later_source_overrides_by_id_and_says_so(root):
    root.write("/etc/nodeprep/config.d/a.yaml", document({"files": files("/a", "/b")}))
    outcome = root.apply({"files": [{"path": "/a", "content": "later"}]})
    assert (root.read("/a"), root.read("/b")) == ("later", "")
    assert "overrides /etc/nodeprep/config.d/a.yaml:" in outcome.report["notices"][0]


def test_a_plan_says_unknown_where_earlier_work_decides(root):
    spec = {
        "files": files("/data/a", "/etc/a"),
        "moves": [{"from": "/opt/packaged", "to": "/etc/b"}],
        "lines": [{"path": "/etc/packaged.conf", "line": "a"}],
    }
    pending = [
        Doing("packages:all", Phase.PACKAGES, lambda: root.write("/opt/packaged", "")),
        Doing("storage:data", Phase.STORAGE, mounts=["/data"]),
    ]
    planned = run(root, spec, *pending, plan=True)
    unknown = [name.partition("#")[0] for name in planned if planned[name].status == "unknown"]
    assert unknown == ["move:/opt/packaged", "line:/etc/packaged.conf", "file:/data/a"]
    assert "depends on packages:all" in planned["move:/opt/packaged"].detail
    assert {result.status for result in run(root, spec, *pending).values()} == {"changed"}


def test_a_step_waits_for_an_early_command_that_makes_what_it_lacks(root):
    spec = {"moves": [{"from": "/opt/built", "to": "/etc/b"}], "files": files("/etc/a")}
    build = Doing("command:build", Phase.BEFORE_STORAGE, lambda: root.write("/opt/built", "new"))
    assert run(root, spec, build, plan=True)["move:/opt/built"].status == "unknown"
    assert list(run(root, spec, build)) == ["file:/etc/a", "command:build", "move:/opt/built"]
    assert root.read("/etc/b") == "new"
    never = {"moves": [{"from": "/opt/never", "to": "/etc/c"}]}
    idle = Doing("command:idle", Phase.BEFORE_STORAGE)
    assert run(root, never, idle)["move:/opt/never"].status == "failed"


def test_a_plan_cannot_write_by_mistake(root):
    with pytest.raises(RuntimeError, match="read-only run"):
        Host(str(root.path), read_only=True).files.write("/a", "")


@pytest.mark.parametrize(
    ("error", "detail"),
    [
        (StepError("no luck with hunter2"), "no luck with [hidden]"),
        (StepError("see http://me:other@proxy/"), "see http://me:[hidden]@proxy/"),
        (OSError(28, "No space left on device", "/a"), "/a: No space left on device"),
        (KeyError("x"), "unexpected KeyError"),
    ],
)
def test_a_failure_stops_all_but_the_steps_that_survive_it(root, error, detail):
    results = run(
        root,
        {"files": files("/a")},
        Doing("bad:one", Phase.PROXY, raising(error), secrets=["hunter2"]),
        Doing("last:word", Phase.HANDOFF, survives_failure=True),
    )
    assert [result.status for result in results.values()] == ["failed", "skipped", "changed"]
    assert results["bad:one"].detail.startswith(detail)
    assert results["file:/a"].detail == "not run, because bad:one failed"


def test_a_skipped_step_gives_its_reason_and_stops_nothing(root):
    results = run(
        root,
        {},
        Doing("a:live", Phase.PROXY, needs_running_system=True),
        Doing("b:shy", Phase.PROXY, raising(Skipped("not here"))),
        Doing("c:last", Phase.PROXY),
    )
    details = ["needs a running system", "not here", "act"]
    assert [result.detail for result in results.values()] == details


def many(count):
    each = range(count // 5)
    return {
        "files": [{"path": f"/srv/{n}/file", "content": f"text {n}"} for n in each],
        "directories": [{"path": f"/srv/{n}", "mode": "0750"} for n in each],
        "symlinks": [{"path": f"/opt/{n}", "target": f"/srv/{n}"} for n in each],
        "lines": [{"path": f"/etc/{n}.conf", "line": "a"} for n in each],
        "units": [{"name": f"app{n}", "content": "[Unit]"} for n in each],
    }


def test_work_grows_linearly_with_the_steps(tmp_path):
    """Counts calls, which a busy machine doesn't change."""

    def calls_per_step(count):
        root, found = Root(tmp_path / str(count)), []
        for command, spec in [("plan", 1), ("apply", 1), ("apply", 1), ("apply", 0)]:
            profile = cProfile.Profile()
            profile.runcall(root.run, command, many(count * spec))
            found.append(pstats.Stats(profile).total_calls / count)
        return found

    calls_per_step(5)  # imports
    for few, more in zip(calls_per_step(50), calls_per_step(3000 if SOAK else 400)):
        assert more < few * 1.1
