"""systemd's answers are kept until something happens that could outdate them."""

import pytest

from nodeprep.engine.records import Records
from nodeprep.handoff import gate
from nodeprep.host.machine import Host
from rigs.tree import Root

SYSTEMCTL = """#!/bin/sh
echo $1 >>{calls}
[ $1 = show ] || exit 0
shift 3
for unit; do
  [ $unit = fresh.service ] && since=0 || since=12345
  printf 'Id=%s\\nActiveState=inactive\\nInactiveExitTimestampMonotonic=%s\\n\\n' $unit $since
done
"""


@pytest.fixture
def host(tmp_path, monkeypatch):
    program = tmp_path / "bin/systemctl"
    program.parent.mkdir()
    program.write_text(SYSTEMCTL.format(calls=tmp_path / "calls"))
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent))
    made = Host(str(Root(tmp_path).path))
    made.files.make_directory("/var/lib")
    made.calls = lambda: (tmp_path / "calls").read_text().split()
    return made


@pytest.mark.parametrize(
    ("change", "questions"),
    [
        (lambda host: Records(host.files, "").save("inputs", {}), 1),
        (lambda host: host.files.write(gate.PATH, ""), 2),
        (lambda host: Records(host.files, "").keep_content("inputs", b""), 1),
        (lambda host: host.files.write("/etc/systemd/system/a.service", ""), 2),
        (lambda host: host.processes.run(["true"]), 2),
    ],
)
def test_a_change_outdates_the_answers_unless_it_is_to_a_record(host, change, questions):
    host.systemd.units(["a.service", "b.service"])
    change(host)
    assert list(host.systemd.units(["b.service", "a.service"])) == ["b.service", "a.service"]
    assert host.systemd.unit("a.service").properties["Id"] == "a.service"
    assert host.calls() == ["show"] * questions


@pytest.mark.parametrize(
    ("name", "outdated", "resets"),
    [("fresh.service", False, False), ("fresh.service", True, True), ("used.service", False, True)],
)
def test_a_start_limit_is_reset_unless_the_unit_has_never_started(host, name, outdated, resets):
    host.systemd.unit(name)
    if outdated:
        host.processes.run(["true"])
    host.systemd.control("start", name)
    assert ("reset-failed" in host.calls()) == resets
