"""Follows programs that run something: shells, written scripts, units and the joiners."""

from __future__ import annotations

import re

from nodeprep.cluster.calls import VARIABLES
from nodeprep.userdata.shell.conditions import Truth
from nodeprep.userdata.shell.state import Shell
from nodeprep.userdata.shell.tools import TOOLS, option_values
from nodeprep.userdata.shell.trace import Command
from nodeprep.userdata.shell.values import UNKNOWN
from nodeprep.userdata.shell.world import BOOTSTRAP_SH
from nodeprep.userdata.shell.wrappers import Invocation

_SHELLS = ("sh", "bash", "dash", "ash", "ksh", "zsh")
# Programs that look at the node, so that a command which depends on one is guarded.
_PROBES = (
    *("grep", "egrep", "fgrep", "cmp", "diff", "ls", "stat", "file", "readlink", "command"),
    *("blkid", "lsblk", "mountpoint", "findmnt", "df", "xfs_info", "dumpe2fs", "wipefs"),
    *("pvs", "vgs", "lvs", "pvdisplay", "vgdisplay", "lvdisplay", "which", "type", "rpm"),
)
# Taken to succeed, so that what follows their `&&` is as sure as they are.
_RELIABLE = ("mkdir", "chmod", "chown", "sleep", "umask", "trap", "shopt", "logger")


def run(shell: Shell, command: Command, invocation: Invocation) -> Truth:
    name, argv = command.name, command.argv
    command.own_paths = {word for word in command.operands if shell.world.is_own(shell.path(word))}
    if name in _PROGRAMS:
        return _PROGRAMS[name](shell, command)
    if name in _RELIABLE:
        return True
    if name in _PROBES or (name == "mdadm" and {"--detail", "--examine", "-D"} & set(argv)):
        shell.world.probes += 1
    if name in (*_SHELLS, "nodeprep", "envsubst", "bootstrap.sh") or "/" in argv[0]:
        inherited = shell.environment() if invocation.keeps_environment else {}
        _start(shell, command, {**inherited, **invocation.assignments})
    else:
        shell.emit(UNKNOWN + "\n")
    return None


def is_shell_script(text: str) -> bool:
    """Whether a shell would run it: its `#!` line names one, or it has none."""
    first = text.lstrip()[:200].partition("\n")[0]
    names = [word.rpartition("/")[2] for word in first[2:].split()]
    return not first.startswith("#!") or any(name in _SHELLS for name in names[:3])


def is_bootstrap(shell: Shell, path: str) -> bool:
    unsure = path.endswith(UNKNOWN + "/bootstrap.sh") and not shell.world.exists(path)
    return path == BOOTSTRAP_SH or unsure


def call_bootstrap(
    shell: Shell, command: Command, arguments: list[str], environment: dict[str, str]
) -> Truth:
    shell.world.count_join()
    patched = shell.child()
    patched.variables.values.update(environment)
    for path in shell.world.bootstrap_sources:
        script = shell.world.read(path)
        if script:
            patched.run_script(script)
    values = patched.variables.values
    command.call = arguments
    command.environ = {
        name: values[name] for name in VARIABLES if isinstance(values.get(name), str)
    }
    return None


def _start(shell: Shell, command: Command, environment: dict[str, str]) -> None:
    argv = command.argv
    if command.name == "envsubst":
        _fill_in(shell, environment)
        return
    if command.name == "nodeprep":
        _nodeprep(shell, command, environment)
        return
    if command.name in _SHELLS:
        position = 1
        while position < len(argv) and argv[position][:1] in ("-", "+"):
            position += 2 if argv[position][1:2] != "-" and argv[position][-1] in "oO" else 1
        letters = "".join(word for word in argv[1:position] if re.fullmatch(r"-\w+", word))
        argv = argv[position:]
        if "n" in letters:
            return
        if "c" in letters and argv:
            shell.spawn(shell.text_here(argv[0]), argv[1:] or ["sh"], environment)
            return
        if "s" in letters or not argv:
            if shell.stdin:
                shell.spawn(shell.stdin, ["sh", *argv], environment)
            return
    path = shell.path(argv[0])
    script = shell.world.read(path)
    if is_bootstrap(shell, path) or (argv[0] == "bootstrap.sh" and script is None):
        call_bootstrap(shell, command, argv[1:], environment)
    elif script and is_shell_script(script.text):
        shell.spawn(script, argv, environment)
        return
    shell.emit(UNKNOWN + "\n")


def _fill_in(shell: Shell, environment: dict[str, str]) -> None:
    def value(match: re.Match[str]) -> str:
        text = environment.get(match.group(1) or match.group(2), UNKNOWN)
        shell.world.budget.characters(len(text) + 20)
        return text

    source = shell.stdin or shell.text_here(UNKNOWN)
    shell.emit(source.with_text(re.sub(r"\$(?:\{(\w+)\}|(\w+))", value, source.text)))


def _hand_over(shell: Shell, command: Command, sources: list[str]) -> None:
    """Notes the configuration files that nodeadm or nodeprep is told to read."""
    world = shell.world
    for source in sources:
        if not source.startswith("imds:"):
            path = shell.path(source[len("file://") :] if source.startswith("file://") else source)
            piped = source == "-" or path == "/dev/stdin"
            for each in world.in_folder(path) or [path]:
                world.count_join()
                content = shell.stdin if piped else world.read(each)
                if content or command.name == "nodeadm":
                    world.trace.configs.append((content, shell.script.part, command))


def _nodeprep(shell: Shell, command: Command, environment: dict[str, str]) -> None:
    if command.argv[1:2] == ["bootstrap"]:
        call_bootstrap(shell, command, command.argv[2:], environment)
    elif command.argv[1:2] == ["apply"]:
        _hand_over(shell, command, option_values(command.argv, "-c", "--config"))


def _nodeadm(shell: Shell, command: Command) -> Truth:
    if command.runs_nodeadm_init:
        _hand_over(shell, command, option_values(command.argv, "-c", "--config-source"))
    return None


def _systemctl(shell: Shell, command: Command) -> Truth:
    """Follows the `ExecStart=` lines of a unit that the user-data wrote and starts."""
    verb, *units = command.operands or [""]
    shell.world.probes += verb.startswith("is-")
    if verb in ("start", "restart") or (verb == "enable" and "--now" in command.argv):
        for unit in units:
            name = unit if "." in unit else f"{unit}.service"
            content = shell.world.read(f"/etc/systemd/system/{name}")
            if content:
                lines = content.text.split("\n")
                script = content.with_text("\n".join(map(_as_shell, ["", *lines], lines)))
                detached, shell.world.detached = shell.world.detached, True
                shell.spawn(script, ["systemd"], {})
                shell.world.detached = detached
    return None


def _as_shell(previous: str, line: str) -> str:
    key, _, value = line.partition("=")
    prefix = {"ExecStart": "", "Environment": "export ", "EnvironmentFile": "source "}.get(key)
    if prefix is None:
        return line if previous.endswith("\\") else ""
    return prefix + value.lstrip("-+")


_PROGRAMS = {**TOOLS, "nodeadm": _nodeadm, "systemctl": _systemctl}
