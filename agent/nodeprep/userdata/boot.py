"""Reads user-data as a first boot would go through it, in cloud-init's order, running nothing."""

from __future__ import annotations

from typing import Iterator

from nodeprep.config.errors import InputError, Where
from nodeprep.userdata import parts
from nodeprep.userdata.cloud_config import CloudConfig
from nodeprep.userdata.decoding import Decoder, is_over_limit
from nodeprep.userdata.documents import Document, Loader, kind_of, note_undecodable
from nodeprep.userdata.parts import Part, UserData
from nodeprep.userdata.shell.budget import Budget
from nodeprep.userdata.shell.interpreter import run_process
from nodeprep.userdata.shell.programs import is_shell_script
from nodeprep.userdata.shell.trace import Command, Script
from nodeprep.userdata.shell.values import UNKNOWN
from nodeprep.userdata.shell.world import World, resolve

# The stages that run on every boot, before the network is up.
EARLY_STAGES = ("boothook", "bootcmd")

_SCRIPT_FOLDERS = ("per-once", "per-boot", "per-instance")
_CONFIG_FOLDERS = ("/etc/eks/nodeadm.d", "/etc/nodeprep/config.d")
_SYNTAX_FAULTS = {
    "syntax": "this is not valid shell",
    "unclosed": "a quote or an expansion that opens here is never closed",
    "unclosed-heredoc": "this here-document's closing word never comes",
    "indented-heredoc": "bash does not end a here-document at a word with spaces around it",
    "space-after-backslash": "a space follows the backslash, so the command ends here",
    "template": "a template directive is left unrendered",
}


class Placed:
    """A document and its part. `script` is set where the user-data writes it to a file."""

    def __init__(self, document: Document, part: Part, script: Script | None = None) -> None:
        self.document = document
        self.part = part
        self.script = script


class Boot:
    """`errors` are the parts that could not be read; only a limit stops the whole reading."""

    def __init__(self, user_data: UserData, budget: Budget | None = None) -> None:
        self.user_data = user_data
        self.documents: list[Placed] = []
        self.cloud_configs: list[CloudConfig] = []
        self.errors: list[tuple[Part, InputError]] = []
        # `nodeadm init` commands that read a file of unknown content.
        self.opaque_inits: list[Command] = []
        # The scripts that cloud-init itself starts, in order.
        self.started: list[Script] = []
        self._loader = Loader()
        self._world = World(budget or Budget(Where(user_data.source)))
        self.trace = self._world.trace
        decoder = Decoder()
        for part in [] if user_data.foreign else user_data.parts:
            try:
                self._read_part(part, decoder)
            except InputError as error:
                self._note(part, error)
        # Why nodeadm fails on the user-data, though it would look where a NodeConfig is.
        self.undecodable = note_undecodable([each.document for each in self.documents], user_data)
        # The scripts that a later one with the same file name overwrites.
        self.overwritten: list[Part] = []
        for stage, script in self._scripts():
            self._world.stage = stage
            self.started.append(script)
            if is_shell_script(script.text):
                run_process(self._world, script)
        self._read_configs()
        # The calls of bootstrap.sh. One that a loop or a retry repeats is here once.
        distinct: dict[tuple[object, ...], Command] = {}
        for command in self.trace.commands:
            if command.call is not None:
                place = str(command.where), command.statement.start
                distinct.setdefault((*place, *command.call), command)
        self.calls = list(distinct.values())

    @property
    def nodeconfigs(self) -> list[Placed]:
        return [placed for placed in self.documents if placed.document.kind == "NodeConfig"]

    def written(self, path: str) -> Script | None:
        """What the user-data has put in a file by the end of the boot."""
        return self._world.read(path)

    def refuse_unreadable(self) -> None:
        """For callers that need every part: raises the first error."""
        for _, error in self.errors:
            raise error

    def syntax_faults(self) -> Iterator[tuple[Script, str, Where, str]]:
        """Where bash would not read a script as its author meant: (script, name, place, text)."""
        for script in self.trace.scripts:
            faults = script.program.faults if script.program and UNKNOWN not in script.text else []
            # After an unclosed quote, every construct around it is unclosed too.
            for name, offset in dict(reversed(faults)).items():
                yield script, name, script.at(offset), _SYNTAX_FAULTS[name]

    def _note(self, part: Part, error: InputError) -> None:
        if is_over_limit(error):
            raise error
        self.errors.append((part, error))

    def _read_part(self, part: Part, decoder: Decoder) -> None:
        if part.problem:
            raise part.problem
        if part.kind == parts.DOCUMENTS:
            documents = self._loader.documents(part, self.user_data)
            self.documents += [Placed(document, part) for document in documents]
        elif part.kind == parts.CLOUD_CONFIG:
            self.cloud_configs.append(CloudConfig(part, self._loader, decoder))

    def _scripts(self) -> Iterator[tuple[str, Script]]:
        world = self._world
        for part in self.user_data.parts:
            if part.kind == parts.BOOTHOOK:
                yield "boothook", _script_of(part)
        yield from (("bootcmd", each.bootcmd) for each in self.cloud_configs if each.bootcmd)
        for file in (file for config in self.cloud_configs for file in config.files):
            world.write(resolve(file.path, "/"), file.content, appends=file.appends)
        scripts = [part for part in self.user_data.parts if part.kind == parts.SCRIPT]
        for folder in _SCRIPT_FOLDERS:
            written = map(world.read, world.in_folder(f"/var/lib/cloud/scripts/{folder}"))
            yield from ((folder, script) for script in written if script)
            yield from ((folder, _script_of(p)) for p in scripts if p.content_type.endswith(folder))
        # These run in the order of their file names.
        saved: dict[str, Part] = {}
        for part in (each for each in scripts if not each.content_type.endswith(_SCRIPT_FOLDERS)):
            name = part.filename or f"part-{part.number:04}"
            self.overwritten += [saved[name]] if name in saved else []
            saved[name] = part
        named = [(name, "script", _script_of(part)) for name, part in saved.items()]
        named += [("runcmd", "runcmd", each.runcmd) for each in self.cloud_configs if each.runcmd]
        yield from ((stage, script) for _, stage, script in sorted(named, key=lambda n: n[0]))

    def _read_configs(self) -> None:
        """The documents in files that the user-data writes for nodeadm or nodeprep."""
        world = self._world
        configs = list(self.trace.configs)
        for folder in _CONFIG_FOLDERS:
            paths = [p for p in world.in_folder(folder) if p.endswith((".yaml", ".yml", ".json"))]
            configs += [(script, script.part, None) for script in map(world.read, paths) if script]
        seen = set()
        for script, part, command in configs:
            if script is None or script.text.strip() == UNKNOWN:
                self.opaque_inits += [command] if command and command.runs_nodeadm_init else []
            elif script.text not in seen:
                seen.add(script.text)
                try:
                    for root in self._loader.load(script.text, script.at(0)):
                        self.documents.append(Placed(Document(kind_of(root), root), part, script))
                except InputError as error:
                    if UNKNOWN not in script.text or is_over_limit(error):
                        self._note(part, error)
                    elif command and command.runs_nodeadm_init:
                        self.opaque_inits.append(command)


def _script_of(part: Part) -> Script:
    script = Script(part.text, part, part.where)
    script.key = ("part", 0)
    return script
