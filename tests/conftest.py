"""Settings for every tier: no metadata service, seeded properties, and no silent skips."""

import os

import pytest
from hypothesis import HealthCheck, settings

from rigs.soak import SOAK

os.environ["AWS_EC2_METADATA_DISABLED"] = "true"

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=1000 if SOAK else 50,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_collection_modifyitems(config, items):
    # The longest tests go first, so that no worker is left alone with them at the end.
    items.sort(key=lambda item: "boot_vm" not in item.fixturenames)
    if not SOAK:
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("soak")])
        items[:] = [item for item in items if not item.get_closest_marker("soak")]


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport():
    report = (yield).get_result()
    if report.skipped and os.environ.get("CI"):
        report.outcome = "failed"
        report.longrepr = f"a skipped test is a failure in CI: {report.longrepr}"
