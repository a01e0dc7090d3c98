"""How long `inspect` takes to refuse input past each stated limit, with 256 MB of address space."""

import resource
import subprocess
import sys
import time

from measure import Aims
from rigs.over_limits import CASES, ENVIRONMENT, build, capped


def processor_seconds():
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def main():
    aims = Aims()
    for name, (_, limit) in CASES.items():
        data = build(name)
        started, used = time.perf_counter(), processor_seconds()
        done = subprocess.run(
            capped("inspect", "-"), input=data, env=ENVIRONMENT, capture_output=True
        )
        elapsed, used = time.perf_counter() - started, processor_seconds() - used
        if done.returncode != 2 or limit not in done.stderr.decode():
            sys.exit(f"{name}: not refused for its limit: {done.stderr.decode()}")
        # It waits for nothing, so any further time on the clock went to other processes.
        aims.at_most(f"refusing {name} ({elapsed:.2f} s on the clock)", used, 1, " s")
    aims.finish()


if __name__ == "__main__":
    main()
