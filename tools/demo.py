"""Replays one user-data script on a throw-away node, without and then with nodeprep."""

import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

from rigs import container

RUNS = 3
USER_DATA = "/root/user-data"
DOCUMENT = """\
apiVersion: nodeprep/v1
kind: NodePrep
spec:
  lockFiles: [/run/xtables.lock]
  files:
    - {path: /etc/example.conf, content: "key=value\\n"}
"""


def say(text=""):
    print(text, flush=True)


def quote(text):
    for line in text.splitlines():
        say(f"    {line if len(line) <= 110 else line[:107] + '...'}")


def count(items, noun):
    return f"{len(items)} {noun}{'s' * (len(items) != 1)}"


def replay(node, user_data, *, show_all):
    """Each run's exit status, and whether it changed anything."""
    node.write(USER_DATA, user_data)
    outcomes = []
    for number in range(1, RUNS + 1):
        before = node.snapshot()
        done = node.run(f"{USER_DATA} 2>&1", check=False)
        after = node.snapshot()
        written, started = before.written(after), before.restarted(after)
        say(
            f"  run {number}: exit {done.returncode}, {count(written, 'path')} written, "
            f"{count(started, 'service')} started or restarted"
        )
        if show_all or done.returncode:
            quote(done.stdout)
        outcomes.append((done.returncode, bool(written or started)))
    return outcomes


def on_a_node(stock):
    call = container.bootstrap_call("--kubelet-extra-args", "--node-labels=team=payments --v=2")
    user_data = container.script(call)
    say("\nThe user-data:")
    quote(user_data.replace(container.ca(), "LS0t...").replace(" --b64", " \\\n  --b64"))
    say("\nWithout nodeprep:")
    with stock:
        replay(stock, user_data, show_all=False)
    say("\nThe same user-data, on an image built with `nodeprep install --hook-bootstrap`:")
    with container.Node("mv", prepare="nodeprep install --hook-bootstrap") as node:
        outcomes = replay(node, user_data, show_all=True)
    return outcomes == [(0, True)] + [(0, False)] * (RUNS - 1)


def on_a_folder():
    say("\nThe input:")
    quote(DOCUMENT)
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "root").mkdir()
        Path(folder, "node.yaml").write_text(DOCUMENT)
        words = ["apply", "--root", f"{folder}/root", "-c", f"{folder}/node.yaml"]
        for _ in range(2):
            say(f"\n$ nodeprep {' '.join(map(shlex.quote, words))}")
            if subprocess.run([sys.executable, "-m", "nodeprep", *words]).returncode:
                return False
    return True


def main():
    obstacle = container.unavailable()
    if not obstacle:
        say("Starting a container with real systemd and dockerd, and stand-ins for kubelet and")
        say("for the bootstrap.sh of early 2022. Its image takes a minute or two to build, once.")
        try:
            stock = container.Node("mv", nodeprep=False)
        except (OSError, RuntimeError, AssertionError, subprocess.SubprocessError) as error:
            obstacle = str(error).strip()
        else:
            return on_a_node(stock)
    say(f"This machine can't start a container ({obstacle}).")
    say("Here is nodeprep on a folder instead: the second run has nothing to change.")
    return on_a_folder()


if __name__ == "__main__":
    sys.exit(0 if main() else "The demo did not go as it should.")
