"""The nodeadm stand-in's commands.

`current` acts as the releases of July 2026: several sources, a cache, and a run phase that always
restarts. Otherwise it acts as those of September 2025: one source, and it only starts daemons.
"""

import argparse
import json
import os
import subprocess
import sys
import time

import nodeadm_files as files
from nodeadm_sources import Fatal, load, metadata, validate


def main(current):
    with open("/rig/nodeadm.calls", "a") as log:
        log.write(" ".join(sys.argv[1:]) + "\n")
    parser = argparse.ArgumentParser("nodeadm", allow_abbrev=False)
    parser.add_argument("command", nargs="+")
    parser.add_argument("--config-source", "-c", action="append")
    parser.add_argument("--skip", "-s", action="append", default=[])
    if current:
        parser.add_argument("--config-cache")
        parser.add_argument("--config-output")
    parser.error = lambda problem: sys.exit(f"nodeadm: {problem}")
    try:
        _dispatch(parser.parse_args(), current)
    except (Fatal, OSError, ValueError, subprocess.CalledProcessError) as error:
        sys.exit(f"nodeadm: fatal: {error}")


def _dispatch(options, current):
    cache, cached = getattr(options, "config_cache", None), {}
    if cache and os.path.exists(cache):
        with open(cache) as file:
            cached = json.load(file)
    sources = options.config_source or ["imds://user-data"]
    spec = load(sources if current else sources[-1:], current, cached.get("spec"))
    document = {"apiVersion": "node.eks.aws/v1alpha1", "kind": "NodeConfig", "spec": spec}
    if options.command == ["config", "dump"] and current:
        files.write(options.config_output or "/dev/stdout", document)
        return
    validate(spec)
    if options.command == ["config", "check"]:
        return
    if options.command != ["init"]:
        raise Fatal(f"unknown command {options.command}")

    os.environ.update(spec["instance"].get("environment", {}).get("default", {}))
    changed = bool(cached) and cached["spec"] != spec
    status = cached["status"] if cached and not changed else {"nodeName": _node_name(spec)}
    if "config" not in options.skip or changed:
        files.write_environment(spec)
        files.write_containerd(spec, current)
        files.write_kubelet(spec, status["nodeName"])
        if cache:
            files.write(cache, {**document, "status": status})
    if "run" not in options.skip:
        _run_phase(spec, current)


def _node_name(spec):
    if spec["featureGates"].get("InstanceIdNodeName"):
        return metadata("meta-data/instance-id").decode()
    query = ["--query", "Reservations[].Instances[].PrivateDnsName", "--output", "text"]
    return subprocess.check_output(["aws", "ec2", "describe-instances", *query], text=True).strip()


def _run_phase(spec, current):
    if not os.path.exists("/run/cloud-init/result.json"):
        print("warning: cloud-init has not finished", file=sys.stderr)
    if current:
        files.write("/run/nodeadm/init", "")
    storage = spec["instance"].get("localStorage", {})
    if storage.get("strategy"):
        flags = ["--dir", storage["mountPath"]] if storage.get("mountPath") else []
        names = {"Containerd": "containerd", "PodLogs": "pods-logs", "SOCI": "soci"}
        flags += [f"--no-bind-{names.get(name)}" for name in storage.get("disabledMounts", [])]
        subprocess.run(["setup-local-disks", storage["strategy"].lower(), *flags], check=True)
    for daemon in ("containerd", "kubelet"):
        subprocess.run(["systemctl", "restart" if current else "start", daemon], check=True)
        while subprocess.run(["systemctl", "is-active", "--quiet", daemon]).returncode:
            time.sleep(0.25)
