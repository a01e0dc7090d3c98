"""Makes one of the programs that nodeprep starts in a rig node fail or hang."""

from contextlib import contextmanager

# Python reads a .pth file at every start, so this reaches nodeprep however it was started.
_FOLDER = "/usr/local/lib/python3.11/dist-packages"
_HOOK = 'import os; os.path.exists("/rig/fault") and __import__("rig_outside_faults")\n'
_MODULE = """\
import sys


def faulty(real):
    def start(self, argv, **options):
        with open("/rig/programs", "a+") as log:
            log.write(" ".join(" ".join(argv).split()) + "\\n")
            log.seek(0)
            count = len(log.readlines())
        with open("/rig/fault") as fault:
            number, kind = fault.read().split()
        if count == int(number) and kind == "hang":
            argv, options["seconds"] = ["sleep", "7777"], 0.1
        elif count == int(number):
            argv = ["sh", "-c", "echo a planted failure >&2; exit 1"]
        return real(self, argv, **options)

    return start


if any(word.endswith("bin/nodeprep") for word in sys.orig_argv[:4]):
    sys.path += ["/opt/nodeprep/agent", "/usr/lib/python3/dist-packages"]
    from nodeprep.host.processes import Processes

    Processes.run, Processes.query = faulty(Processes.run), faulty(Processes.query)
"""
FILES = {f"{_FOLDER}/rig-outside-faults.pth": _HOOK, f"{_FOLDER}/rig_outside_faults.py": _MODULE}


@contextmanager
def programs(node, number=0, kind="fail"):
    """Gives a list that, after the block, has the command line of each program started.

    That of this `number` (the first is 1) fails, or hangs until a shortened time limit ends it.
    The node's image must hold `FILES`.
    """
    seen = []
    (node.share / "programs").write_text("")
    (node.share / "fault").write_text(f"{number} {kind}")
    try:
        yield seen
    finally:
        (node.share / "fault").unlink()
        seen.extend((node.share / "programs").read_text().splitlines())
