#!/usr/bin/python3
"""Starts nodeprep. While /rig/watch exists, it logs each mutation and can die at one."""

import os
import sys

from nodeprep.cli.main import run


def observe(moment, description, begun=[]):  # noqa: B006
    with open("/rig/mutations", "a+") as log:
        if moment == "before":
            log.write(" ".join(description.split()) + "\n")
            log.seek(0)
            begun.append(len(log.readlines()))
    number = begun[-1] if moment == "before" else begun.pop()
    try:
        with open("/rig/watch", "r+") as watch:
            if watch.read() == f"{number} {moment}":
                watch.seek(0)
                watch.write("0 killed")
                watch.truncate()
                os.kill(os.getpid(), 9)
    except FileNotFoundError:
        pass


if os.path.exists("/rig/watch"):
    from nodeprep.host import mutations

    mutations.observers.append(observe)
os.environ.setdefault("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1338")
sys.exit(run())
