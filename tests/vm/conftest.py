"""Fixtures for tests that need a kernel of their own."""

import shutil

import pytest

from rigs.vm.machine import Machine


@pytest.fixture
def boot_vm(tmp_path):
    """`boot_vm(*disks)` gives a booted guest with this checkout's `nodeprep` installed."""
    machines = []

    def boot(*disks):
        folder = tmp_path / f"vm{len(machines)}"
        folder.mkdir()
        machines.append(Machine(folder, disks))
        state = machines[-1].boot()
        assert state == "running", machines[-1].logs()
        return machines[-1]

    boot.machines = machines
    yield boot
    for machine in machines:
        machine.cut_power()
        shutil.rmtree(machine.folder)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item, call):
    report = (yield).get_result()
    if call.when == "call" and report.failed and "boot_vm" in item.fixturenames:
        for machine in item.funcargs["boot_vm"].machines:
            report.sections.append(("guest logs", machine.logs()))
