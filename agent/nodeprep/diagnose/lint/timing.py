"""Rules on when things run: waits that never end, and preparation that comes too late."""

from __future__ import annotations

import re

from nodeprep.cluster.tables import leaves, lookup
from nodeprep.diagnose.lint.findings import AL2023, ERROR, WARNING, Subject
from nodeprep.diagnose.lint.replay import formats
from nodeprep.userdata.boot import EARLY_STAGES
from nodeprep.userdata.shell.trace import Command

_AFTER_SCRIPTS = {"cloud-final.service", "cloud-init.target", "nodeadm-run.service"}
_AFTER_EARLY_STAGES = {"network-online.target", "cloud-config.service", "multi-user.target"}
_AFTER_EARLY_STAGES |= {"docker.service", "amazon-ssm-agent.service"}
_STARTS = ("start", "restart", "reload-or-restart", "isolate")
_PROXY = r"(?i)\bhttps?_proxy="
_PROXY_FILES = ("/etc/environment", "/etc/systemd/", "/etc/sysconfig/", "/etc/profile.d/")
_PREPARERS = (
    *("mount", "sysctl", "modprobe", "update-ca-trust", "update-ca-certificates"),
    *("yum", "dnf", "apt-get", "rpm", "setup-local-disks", "swapoff"),
)


def check(subject: Subject) -> None:
    for command in subject.commands:
        awaited = "" if command.detached else _awaited(subject, command)
        if awaited:
            message = (
                f"this waits for {awaited}, which waits for this script, so the boot hangs for "
                "ever; start it with --no-block, or use a NodePrep command with phase: afterJoin"
            )
            subject.report_command("deadlock", ERROR, command, message)
    _check_proxy(subject)
    _check_runcmd(subject)


def _awaited(subject: Subject, command: Command) -> str:
    """What the command waits for that can't happen until cloud-init has got past it."""
    argv = command.argv
    if command.name == "cloud-init" and "status" in argv and {"--wait", "-w"} & set(argv):
        return "the end of cloud-init"
    if command.name not in ("systemctl", "service") or "--no-block" in argv:
        return ""
    verb, *names = command.operands[:: -1 if command.name == "service" else 1] or [""]
    units = [name if "." in name else f"{name}.service" for name in names[:20]]
    in_loop = command.trail[-1][1].kind in ("while", "until")
    if verb == "is-active" and in_loop and subject.image == AL2023 and "kubelet.service" in units:
        return "kubelet"
    if verb not in _STARTS and not (verb == "enable" and "--now" in argv):
        return ""
    late = _AFTER_SCRIPTS | (_AFTER_EARLY_STAGES if command.stage in EARLY_STAGES else set())
    for unit in units:
        written = subject.boot.written(f"/etc/systemd/system/{unit}")
        after = " ".join(re.findall(r"(?m)^After=(.*)", written.text)) if written else ""
        if late & {unit, *after.split()}:
            return unit
    return ""


def _sets_proxy(path: str, content: str) -> bool:
    return path.startswith(_PROXY_FILES) and bool(re.search(_PROXY, content))


def _has_early_proxy(subject: Subject) -> bool:
    for placed in subject.boot.documents:
        spec = lookup(placed.document.root.plain(), "spec")
        default = lookup(spec, "instance", "environment", "default")
        names = [
            path[0].lower() for path, _ in leaves(default if isinstance(default, dict) else {})
        ]
        if not placed.script and (lookup(spec, "proxy") or "https_proxy" in names):
            return True
    return False


def _check_proxy(subject: Subject) -> None:
    if _has_early_proxy(subject):
        return
    setters = [
        command
        for command in subject.commands
        if any(_sets_proxy(output.path, output.content) for output in command.outputs)
    ]
    if subject.image == AL2023:
        message = (
            "nodeadm calls the EC2 API before cloud-init runs anything, so this proxy comes too "
            "late for it; set spec.instance.environment.default, or proxy in a NodePrep"
        )
        for config in subject.boot.cloud_configs if not setters else ():
            for file in config.files:
                if _sets_proxy(file.path, file.content.text):
                    subject.report("late-proxy", WARNING, config.part, file.content.where, message)
                    return
    else:
        joined = subject.boot.calls[0].index if subject.boot.calls else len(subject.commands)
        setters = [] if setters and setters[0].index < joined else setters
        message = (
            "bootstrap.sh has already run without this proxy, and so have containerd and kubelet; "
            "set it before the call, or use proxy in a NodePrep"
        )
    for command in setters[:1]:
        subject.report_command("late-proxy", WARNING, command, message)


def _check_runcmd(subject: Subject) -> None:
    first_runcmd = next((c.index for c in subject.commands if c.stage == "runcmd"), 0)
    joined = any(
        call.index < first_runcmd and call.name != "nodeprep" for call in subject.boot.calls
    )
    if subject.image == AL2023 or not (joined or (subject.partial and subject.image)):
        return
    for command in subject.commands:
        writes = any(output.path.startswith("/etc/") for output in command.outputs)
        if command.stage == "runcmd" and (writes or formats(command) or command.name in _PREPARERS):
            message = (
                "runcmd runs after every script part, wherever it stands, so the node has joined "
                "before this; move it to a script ahead of the call, or into a NodePrep"
            )
            subject.report_command("overtaken", WARNING, command, message)
