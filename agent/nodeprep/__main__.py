"""`python -m nodeprep`."""

from nodeprep.cli.main import run

run()
