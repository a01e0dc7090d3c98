"""`systemctl show` as Amazon Linux 2's systemd answers it."""

from types import SimpleNamespace

import pytest

from nodeprep.config.errors import StepError
from nodeprep.host.processes import Finished
from nodeprep.host.systemd import Systemd

NAMES = ["a.service", "b.timer", "c.service", "d.mount"]


def red_hats_systemctl(argv, check=True):
    """It prints a unit that lacks a property, and then ends with status 1 and no message."""
    asked = argv[2].partition("=")[2].split(",")
    blocks, status, message = [], 0, ""
    for name in argv[4:]:
        if name == "unreadable.service":
            status, message = 1, "Failed to get properties: Connection timed out\n"
            break
        has = {"Id": name, **({"Type": "simple"} if name.endswith(".service") else {})}
        blocks.append("".join(f"{key}={has[key]}\n" for key in asked if key in has))
        if set(asked) - set(has):
            status = 1
            break
    finished = Finished("systemctl", status, "\n".join(blocks), message)
    if check and status:
        raise finished.failure()
    return finished


def show(names, properties):
    return Systemd(SimpleNamespace(query=red_hats_systemctl), None).show(names, properties)


@pytest.mark.parametrize("properties", ["Id", "Id,Type", "Id,NRestarts"])
def test_every_unit_is_described_though_one_lacks_a_property(properties):
    units = show(NAMES, properties)
    assert {name: unit.properties["Id"] for name, unit in units.items()} == {n: n for n in NAMES}


@pytest.mark.parametrize("before", [[], ["a.service"], ["b.timer"]])
def test_a_real_failure_is_still_one(before):
    with pytest.raises(StepError, match="Connection timed out"):
        show([*before, "unreadable.service", "c.service"], "Id,Type")
