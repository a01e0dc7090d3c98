"""Fuzzes the readers with atheris: `run.py SECONDS [READER...]`, that long for each in turn.

It exits 1 on a traceback, a hang or runaway memory, and leaves the input in the current folder.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path

READERS = ("user-data", "shell", "kubelet-flags")
REPOSITORY = Path(__file__).resolve().parents[2]
# Instrumented code is many times slower, and the machine may be busy.
HANG_SECONDS = 120


def fuzz(reader, seconds, folder):
    import atheris

    sys.path[:0] = [str(REPOSITORY / "agent"), str(REPOSITORY / "tests")]
    with atheris.instrument_imports(include=["nodeprep"]):
        from fuzz.targets import TARGETS_AND_SEEDS

    target, seeds = TARGETS_AND_SEEDS[reader]
    corpus = Path(folder)
    for number, seed in enumerate(seeds):
        (corpus / f"seed-{number}").write_bytes(seed)
    options = [f"-max_total_time={seconds}", f"-timeout={HANG_SECONDS}", "-max_len=4096"]
    atheris.Setup([reader, str(corpus), *options, f"-artifact_prefix={reader}-"], target)
    atheris.Fuzz()


def main(seconds, readers):
    failed = False
    for reader in readers or READERS:
        # libFuzzer ends the process when it is done, so each reader gets its own.
        with tempfile.TemporaryDirectory() as corpus:
            argv = [sys.executable, __file__, "--child", reader, seconds, corpus]
            done = subprocess.run(argv, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        log = done.stdout.decode(errors="replace")
        runs = re.search(r"Done (\d+) runs", log)
        if done.returncode or not runs:
            failed = True
            print(f"{reader}: FAILED\n{log[-5000:]}", flush=True)
        else:
            print(f"{reader}: {runs.group(1)} executions in {seconds} s, no failure", flush=True)
    return failed


if __name__ == "__main__":
    if sys.argv[1:2] == ["--child"]:
        fuzz(*sys.argv[2:])
    elif len(sys.argv) < 2 or not sys.argv[1].isdigit() or set(sys.argv[2:]) - set(READERS):
        sys.exit(f"usage: run.py SECONDS [{' | '.join(READERS)}]...")
    else:
        sys.exit(main(sys.argv[1], sys.argv[2:]))
