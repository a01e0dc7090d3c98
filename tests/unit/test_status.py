"""Run history, `status`, and the metrics, on a temporary root."""

import json

import pytest
import yaml

from nodeprep.cli.main import parser_for
from nodeprep.node.history import KEPT_OF_EACH_OUTCOME
from rigs.cache import REPOSITORY
from rigs.promtool import check_metrics
from rigs.tree import Root, document, nodeprep

FILE = {"files": [{"path": "/etc/example", "content": "the file's text\n"}]}
FAILING = {"moves": [{"from": '/etc/no "such" \\ file', "to": "/etc/there"}]}
COLLECTOR = "/var/lib/node_exporter/textfile_collector"
NODE_CONFIG = "apiVersion: node.eks.aws/v1alpha1\nkind: NodeConfig\nspec: {spec}\n"


@pytest.fixture
def root(tmp_path):
    return Root(tmp_path)


def status(root, *options):
    outcome = nodeprep("status", "--root", root.path, *options)
    assert outcome.status == 0, outcome.stderr
    return outcome.report or outcome.stdout


def outline(root):
    return [(run["ok"], run["changed"]) for run in status(root, "--json")["runs"]]


def samples(text):
    pairs = (line.rpartition(" ") for line in text.splitlines() if not line.startswith("#"))
    return {name: float(value) for name, _, value in pairs}


def test_before_any_run_status_says_so_and_writes_nothing(root):
    assert status(root) == "nodeprep has not run on this instance\n"
    assert status(root, "--json")["ok"] is None
    assert not (root / "/var/lib/nodeprep").exists()


def test_runs_come_newest_first_with_each_steps_result_and_time(root):
    root.apply(FILE)
    root.plan(FAILING, status=1)
    root.apply(FILE)
    root.apply({**FILE, **FAILING}, status=1)
    found = status(root, "--json")
    assert outline(root) == [(False, 0), (True, 0), (True, 1)]
    assert (found["ok"], found["inputs"]) == (False, ["test"])
    [step] = found["runs"][2]["steps"]
    assert (step["id"], step["status"]) == ("file:/etc/example", "changed")
    assert sorted(step) == ["detail", "id", "seconds", "status"]
    assert "apply: failed" in status(root).splitlines()[1]
    assert status(root, "--all").count("file:/etc/example  ") > status(root).count("example  ")
    assert "\033" not in status(root)


def test_replays_do_not_push_out_the_runs_that_matter(root):
    root.apply(FAILING, status=1)
    for _ in range(KEPT_OF_EACH_OUTCOME + 4):
        root.apply(FILE)
    assert outline(root) == [(True, 0)] * KEPT_OF_EACH_OUTCOME + [(True, 1), (False, 0)]


def test_each_setting_has_its_source_and_what_it_overrides(root):
    for name, pods in (("10-base", 29), ("20-team", 100)):
        spec = {"cluster": {"name": "demo"}, "kubelet": {"flags": [f"--max-pods={pods}"]}}
        root.write(f"/etc/nodeprep/config.d/{name}.yaml", NODE_CONFIG.format(spec=json.dumps(spec)))
    root.apply()
    [line] = [line for line in status(root).splitlines() if "--max-pods: 100  " in line]
    assert line.index("20-team.yaml") < line.index("over 29 from") < line.index("10-base.yaml")


def test_a_damaged_history_stops_nothing(root):
    root.apply(FILE)
    [entry] = (root / "/var/lib/nodeprep/history").iterdir()
    entry.write_text("{")
    (entry.parent / "notes.txt").write_text("")
    root.apply(FILE)
    assert outline(root) == [(True, 0)]


def test_a_history_that_cannot_be_written_does_not_fail_the_run(root):
    root.write("/var/lib/nodeprep/history", "in the way")
    report = root.apply(FILE).report
    assert report["changed"] == 1
    assert "history or metrics were not saved" in report["notices"][0]


def test_another_instances_runs_are_not_shown(root):
    root.write("/var/lib/cloud/data/instance-id", "i-1\n")
    root.apply(FILE)
    root.write("/var/lib/cloud/data/instance-id", "i-2\n")
    assert outline(root) == []


def test_metrics_follow_the_runs_and_pass_promtool(root):
    texts = [status(root, "--metrics")]
    root.apply(FILE)
    assert not list(root.path.rglob("*.prom")), "without a collector's folder there are none"

    metrics = root / f"{COLLECTOR}/nodeprep.prom"
    root.write("/etc/nodeprep/config.d/a.yaml", document({"directories": [{"path": COLLECTOR}]}))
    root.apply(FILE)
    texts.append(metrics.read_text())
    root.apply({**FILE, **FAILING}, status=1)
    texts.append(metrics.read_text())
    assert texts[-1] == status(root, "--metrics")
    assert metrics.stat().st_mode & 0o777 == 0o644

    never, good, bad = map(samples, texts)
    success = "nodeprep_last_success_timestamp_seconds"
    assert (good["nodeprep_last_run_success"], bad["nodeprep_last_run_success"]) == (1, 0)
    assert 0 == never[success] < good[success] == bad[success]
    assert good['nodeprep_last_run_steps{status="changed"}'] == 1
    assert bad[r'nodeprep_last_run_step_failed{step="move:/etc/no \"such\" \\ file"}'] == 1
    for text in texts:
        checked = check_metrics(text)
        assert (checked.returncode, checked.stderr) == (0, "")
    assert check_metrics(texts[-1].replace('\\"', '"')).returncode != 0


def test_every_action_of_the_ssm_document_is_a_command():
    found = yaml.safe_load((REPOSITORY / "packaging/ssm/nodeprep.yaml").read_text())
    action = found["parameters"]["Action"]
    assert found["mainSteps"][0]["inputs"]["runCommand"] == ["/usr/bin/nodeprep {{ Action }}"]
    assert action["default"] in action["allowedValues"]
    for value in action["allowedValues"]:
        name, *words = value.split()
        parser_for(name).parse_args(words)
