"""The hand-off to nodeadm: work out the whole request, and put it where nodeadm will read it.

`nodeadm_start` then sees to it that the node runs with it.
"""

from __future__ import annotations

import stat
from functools import partial
from typing import TYPE_CHECKING, Iterable, Iterator

from nodeprep.cluster import containerd
from nodeprep.cluster.convert import to_nodeconfig
from nodeprep.cluster.nodeconfig import NodeConfig
from nodeprep.cluster.request import Request, merge
from nodeprep.cluster.tables import leaves, lookup, take
from nodeprep.config.errors import InputError, StepError, Where
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.handoff import hook, image, slots
from nodeprep.handoff import nodeadm_supply as supply
from nodeprep.handoff.nodeadm_outputs import DAEMONS
from nodeprep.handoff.nodeadm_start import Handover, StartStep
from nodeprep.host.files import Files
from nodeprep.steps.managed import diff, managed_file

if TYPE_CHECKING:
    from nodeprep.userdata.documents import Document

# The same as `supply.CONFIG_OVERRIDE`, for a boot in which no call has been made yet.
_CONFIG_OVERRIDE_THIS_BOOT = supply.CONFIG_OVERRIDE.replace("/etc/", "/run/", 1)
_UNIT_DIRECTORIES = ("/etc/systemd/system", "/usr/lib/systemd/system", "/lib/systemd/system")
_OWN_FILE = "nodeadm takes one NodeConfig from a file"
_CONTAINERD_VERSION = "/etc/eks/containerd-version.txt"
# An older nodeadm drops these without a word. Each has a text that is in a program that knows it.
_NEWER_FIELDS = {
    "containerd.baseRuntimeSpec": b'json:"baseRuntimeSpec',
    "instance.localStorage.mountPath": b'json:"disabledMounts',
    "instance.localStorage.disabledMounts": b'json:"disabledMounts',
    "featureGates.FastImagePull": b"FastImagePull",
    "kubelet.maxPodsExpression": b'json:"maxPodsExpression',
    "instance.environment": b"system.conf.d/environment.conf",
    "instance.network": b"40-eks.conf",
}
_NEWER_THAN_DROP_INS = ("instance.network",)


def steps(context: Context) -> list[Step]:
    """The steps for a nodeadm image. A request that can never be complete is refused."""
    given = context.request or merge([])
    native = [each for each in given.sources if isinstance(each, NodeConfig) and each.native]
    if merge(native).missing() or _too_new_for_containerd(context, native):
        native = []
    config_unit = _ConfigUnitStep(is_usable=bool(native), has_input=bool(given.sources))
    if context.slot == slots.EARLY:
        return [config_unit]
    handover = Handover()
    config = _ConfigStep(context, given, native, handover)
    if given.name and not given.calls and config.request.missing():
        raise InputError(
            f"the NodeConfig lacks {', '.join(config.request.missing())}, which nodeadm requires",
            Where(given.sources[-1].source),
        )
    context.restarts.deferred.update(DAEMONS)
    return [config_unit, config, StartStep(handover)]


class _ConfigUnitStep(Step):
    """Keeps nodeadm-config from failing, and cancelling nodeadm-run, on user-data not for it."""

    phase = Phase.LOCK_FILES
    needs_running_system = True
    quiet = True

    def __init__(self, *, is_usable: bool, has_input: bool) -> None:
        super().__init__(f"nodeadm:{supply.CONFIG_UNIT}")
        self._is_usable = is_usable
        self._has_input = has_input

    def observe(self, context: Context) -> Iterator[Change]:
        files, text = context.host.files, supply.CONFIG_OVERRIDE_TEXT
        if self._is_usable:
            pass
        elif self._has_input:
            yield from managed_file(context, supply.CONFIG_OVERRIDE, text)
        elif context.slot == slots.EARLY and hook.is_hooked(files, [image.SCRIPT]):
            path = _CONFIG_OVERRIDE_THIS_BOOT
            if not files.exists(path):
                yield Change(f"write {path}", partial(files.write, path, text), reload=True)
        wanted = self._has_input and not self._is_usable
        yield from _remove(context, [] if wanted else [supply.CONFIG_OVERRIDE])
        if context.slot == slots.EARLY:
            # Now, because the unit starts next even if a later step fails.
            yield from context.restarts.changes([])


class _ConfigStep(Step):
    phase = Phase.HANDOFF
    needs_running_system = True
    quiet = True

    def __init__(
        self, context: Context, given: Request, native: list[NodeConfig], handover: Handover
    ) -> None:
        super().__init__("nodeadm:config")
        self._given = given
        self._native = native
        self._handover = handover
        self._reads_drop_ins = _reads_drop_ins(context.host.files)
        self.request = self._with_drop_ins(context)[0]
        self.secrets = self.request.secrets()
        self.quiet = not self.request.name

    def _with_drop_ins(self, context: Context) -> tuple[Request, list[NodeConfig]]:
        """The request with others' drop-ins in their place, which is right after the user-data."""
        given = self._given
        drop_ins = _drop_ins(context.host.files) if given.sources and self._reads_drop_ins else []
        if not drop_ins:
            return given, []
        place = given.sources.index(self._native[-1]) + 1 if self._native else 0
        return merge([*given.sources[:place], *drop_ins, *given.sources[place:]]), drop_ins

    def observe(self, context: Context) -> Iterator[Change]:
        # Read again, because an earlier step of this run may have written a drop-in.
        request, drop_ins = self._with_drop_ins(context)
        context.redact.add(request.secrets() if drop_ins else ())
        if not request.name:
            _explain_no_cluster(context, request)
            yield from _remove(context, supply.CONFIG_PATHS)
            return
        paths = _drop_in_paths(context.host.files) if self._reads_drop_ins else []
        if drop_ins:
            context.request = request
            request.add_labels(context.needs.labels, "the NodePrep's labels")
        if request.missing():
            from nodeprep.handoff.nodeadm_lookup import complete

            complete(context, request)
        _add_containerd_file(context, request)
        # With no fragment but nodeprep's own, a replay needs no TOML parser.
        version = _containerd_version(context, request)
        _add_registry_directory(context, request, version)
        stock = [*self._native, *drop_ins] if self._native else []
        if context.needs.owns_instance_store and not stock:
            # nodeadm would only call back into nodeprep, which has set the disks up by now.
            request = _without_local_disks(request)
        chosen = supply.choose(
            request,
            stock,
            reads_drop_ins=self._reads_drop_ins,
            containerd_version=version,
            additions_come_last=max(paths, default="") < supply.ADDITIONS,
        )
        for path in paths:
            _check_drop_in(context, path, is_opened=supply.WHOLE not in chosen.files)
        for line in self._remarks(request, drop_ins, version):
            context.note(line)
        for field in _fields_too_new(context, request, reads_drop_ins=self._reads_drop_ins):
            context.note(f"this image's nodeadm seems too old for spec.{field}, and ignores it")
        self._handover.prepare(request, chosen, stock, self.id)
        for path, text in chosen.files.items():
            yield from _write(context, path, text)
        yield from _remove(context, (p for p in supply.CONFIG_PATHS if p not in chosen.files))

    def _remarks(
        self, request: Request, drop_ins: list[NodeConfig], version: int | None
    ) -> Iterator[str]:
        yield from map(str, to_nodeconfig(request)[1])
        yield from (str(problem) for drop_in in drop_ins for problem in drop_in.problems)
        if drop_ins:
            yield from (line for line in request.conflicts() if supply.DROP_IN_DIRECTORY in line)
        if version:
            yield from containerd.merge_fragments(request.containerd_fragments, version)[1]


def _fields_too_new(context: Context, request: Request, *, reads_drop_ins: bool) -> list[str]:
    """Images carry no release tag, so the program is searched, as far as need be."""
    fields = [
        field
        for field in (_NEWER_THAN_DROP_INS if reads_drop_ins else _NEWER_FIELDS)
        if lookup(request.spec, *field.split("."))
        and not ("localStorage" in field and context.needs.owns_instance_store)
    ]
    tail = b""
    for chunk in context.host.files.chunks(supply.PROGRAM) if fields else ():
        text, tail = tail + chunk, chunk[-64:]
        fields = [field for field in fields if _NEWER_FIELDS[field] not in text]
        if not fields:
            break
    return fields


def _write(context: Context, path: str, text: str) -> Iterator[Change]:
    is_private = path != supply.RUN_OVERRIDE
    for change in managed_file(context, path, text, mode=0o600 if is_private else 0o644):
        if is_private and context.planning:
            old, new = supply.outline(context.host.files.read(path)), supply.outline(text.encode())
            change.diff = diff(path, old, new or b"")
        yield change


def _remove(context: Context, paths: Iterable[str]) -> Iterator[Change]:
    """With or without a record of them: left in an image, they would join the wrong cluster."""
    yield from context.owned.release_unheld(context)
    files = context.host.files
    for path in filter(files.exists, paths):
        yield Change(f"remove {path}", partial(files.remove, path), reload=path.endswith(".conf"))


def _without_local_disks(request: Request) -> Request:
    changed = Request([])
    vars(changed).update(vars(request), options={**request.options, "LOCAL_DISKS": "none"})
    return changed


def _explain_no_cluster(context: Context, request: Request) -> None:
    if request.sources and context.slot == slots.LATE:
        raise StepError(f"no input gives {', '.join(request.missing())}, which nodeadm requires")
    if request.sources or context.needs.labels or context.needs.registry_directory:
        context.note("no input names a cluster yet, so nodeadm is given nothing")


def _reads_drop_ins(files: Files) -> bool:
    texts = (files.read_text(f"{folder}/{supply.RUN_UNIT}") for folder in _UNIT_DIRECTORIES)
    return supply.DROP_IN_DIRECTORY in next(filter(None, texts), "")


def _drop_in_paths(files: Files) -> list[str]:
    """The files of others that nodeadm reads, in its order."""
    paths = []
    for name in files.names(supply.DROP_IN_DIRECTORY):
        path = f"{supply.DROP_IN_DIRECTORY}/{name}"
        if path != supply.ADDITIONS and name.lower().endswith((".yaml", ".yml", ".json")):
            status = files.stat(path, follow=False)
            paths += [path] if status and not stat.S_ISDIR(status.st_mode) else []
    return paths


def _documents_in(files: Files, path: str) -> list[Document]:
    from nodeprep.userdata.documents import find_documents

    return find_documents(files.read(path) or b"", path, user_data=True).documents


def _drop_ins(files: Files) -> list[NodeConfig]:
    """Others' drop-ins. nodeadm reads them as they are, so a flaw is reported and not refused."""
    documents = (each for path in _drop_in_paths(files) for each in _documents_in(files, path))
    return [NodeConfig(each.root) for each in documents if each.native]


def _check_drop_in(context: Context, path: str, *, is_opened: bool) -> None:
    """nodeadm-run fails on a file that it can't decode, and skips all but its first document."""
    from nodeprep.cluster.stock_reader import why_undecodable

    reason = why_undecodable(context.host.files.read(path) or b"", is_file=True)
    if reason:
        problem = f"nodeadm can't read {path}: {reason}. Correct or remove the file"
        if is_opened:
            raise StepError(problem)
        context.note(problem)
    for document in _documents_in(context.host.files, path):
        if not document.native:
            context.note(f"{document.root.where}: this {document.kind} is not read; {_OWN_FILE}")


def _add_containerd_file(context: Context, request: Request) -> None:
    path = request.options.pop("CONTAINERD_CONFIG_FILE", None)
    if path:
        text = context.host.files.read_text(path)
        if text is None:
            raise StepError(f"--containerd-config-file names {path}, which does not exist")
        table = containerd.parse_toml(text, Where(path))
        # The placeholder is bootstrap.sh's. This image has a pause image of its own.
        for key in [key for key, value in leaves(table) if value == "SANDBOX_IMAGE"]:
            take(table, *key)
        request.containerd_fragments.append((containerd.dump_toml(table), path))
        context.note(f"{path} is merged over nodeadm's containerd config, and does not replace it")


def _add_registry_directory(context: Context, request: Request, version: int | None) -> None:
    if context.needs.registry_directory:
        names = version or _newest_config_version(context)
        plugin = containerd.IMAGES if names == 3 else containerd.CRI
        directory = context.needs.registry_directory
        fragment = f'[plugins."{plugin}".registry]\nconfig_path = "{directory}"\n'
        request.containerd_fragments.append((fragment, "NodePrep"))


def _containerd_version(context: Context, request: Request) -> int | None:
    """The config version that the fragments select on this image; None if there are none."""
    if not request.containerd_fragments:
        return None
    return _newest_config_version(context) if _names_version_3(request) else 2


def _names_version_3(request: Request) -> bool:
    # nodeadm, too, only searches the text.
    names = (containerd.IMAGES, containerd.RUNTIME)
    return any(name in text for text, _ in request.containerd_fragments for name in names)


def _too_new_for_containerd(context: Context, native: list[NodeConfig]) -> bool:
    return _names_version_3(merge(native)) and _newest_config_version(context) == 2


def _newest_config_version(context: Context) -> int:
    host = context.host
    words = (host.files.read_text(_CONTAINERD_VERSION) or "").split()
    if not words and host.live:
        words = host.processes.query(["containerd", "--version"]).stdout.split()
    return 2 if any(word.lstrip("v").startswith("1.") for word in words) else 3
