"""The pytest fixtures, which each tier's conftest.py imports."""

from contextlib import ExitStack, contextmanager

import pytest

from rigs.container import loop
from rigs.container.machine import unavailable
from rigs.container.node import Node

__all__ = ["blank_disk", "boot", "boot_shared"]


@contextmanager
def _nodes(request):
    if unavailable():
        pytest.skip(unavailable())
    failures = request.session.testsfailed
    with ExitStack() as stack:

        def explain(node):
            if request.session.testsfailed > failures and node.machine.pid:
                print(f"--- {node.image} node ---\n{node.report()}")

        def start(*arguments, **options):
            node = stack.enter_context(Node(*arguments, **options))
            stack.callback(explain, node)
            return node

        yield start


@pytest.fixture
def boot(request):
    """`boot(image, **options)` gives a Node that lasts for the test."""
    with _nodes(request) as start:
        yield start


@pytest.fixture(scope="module")
def boot_shared(request):
    """The same, for a node that a module's tests share."""
    with _nodes(request) as start:
        yield start


@pytest.fixture
def blank_disk():
    """`blank_disk(mebibytes)` gives a Loop that lasts for the test."""
    if loop.unavailable():
        pytest.skip(loop.unavailable())
    with ExitStack() as stack:
        yield lambda *size: stack.enter_context(loop.blank(*size))
