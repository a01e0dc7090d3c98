"""How containerd reaches a registry: mirrors, a private CA and credentials, in its hosts.toml.

registries:
  - {host: docker.io, mirrors: ["https://mirror.example.com"]}
  - {host: "registry.example.com:5000", username: puller, password: example}
"""

from __future__ import annotations

import binascii
import json
from typing import Any, Generator, Iterator

from nodeprep.config.errors import InputError, StepError
from nodeprep.config.fields import Boolean, Either, Entry, Key, ListOf, Record, Text
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Step, Use
from nodeprep.steps import pem
from nodeprep.steps.managed import managed_file
from nodeprep.steps.sections import key_in_section

DIRECTORY = "/etc/containerd/certs.d"
_CONFIG = "/etc/containerd/config.toml"
# The table that holds `config_path`, by the config's version.
_TABLES = {
    "1": "plugins.cri.registry",
    "2": 'plugins."io.containerd.grpc.v1.cri".registry',
    "3": 'plugins."io.containerd.cri.v1.images".registry',
}
_ADDRESS = r"(?:[A-Za-z0-9][A-Za-z0-9._-]{0,200}|\[[0-9A-Fa-f:]{2,39}\])(?::[0-9]{1,5})?"
_URL = Text(
    rf"https?://{_ADDRESS}(?:/[A-Za-z0-9._~/-]*)?",
    "a URL such as https://mirror.example.com, without credentials",
)
_ACCESS = {
    "ca": Key(pem.Certificates(), "PEM of the authority that signed it, trusted for it alone."),
    "username": Key(Text("[^:]+", "a name without ':'"), "The user, for basic authentication."),
    "password": Key(Text(secret=True), "That user's password."),
    "skipVerify": Key(Boolean(), "Accept any certificate from it.", default=False),
    "overridePath": Key(Boolean(), "The URL's path is the whole API root.", default=False),
}
_MIRROR = Record({"url": Key(_URL, "The mirror.", required=True), **_ACCESS})
KEY = Key(
    ListOf(
        Record(
            {
                "host": Key(
                    Text(f"_default|{_ADDRESS}", "a host such as docker.io, without https://"),
                    "The registry as image names have it, or `_default` for all others.",
                    required=True,
                ),
                "mirrors": Key(
                    ListOf(Either(_URL, _MIRROR)),
                    "Tried in order, before the registry. They get its `ca`, and nothing else.",
                    default=[],
                ),
                "server": Key(_URL, "The registry's own URL, if it isn't `https://<host>`."),
                **_ACCESS,
            }
        )
    ),
    "Mirrors, certificate authorities and credentials for containerd's image pulls.",
)


class RegistryStep(Step):
    phase = Phase.REGISTRIES

    def __init__(self, entry: Entry) -> None:
        super().__init__(f"registry:{entry['host']}", entry.where)
        self._entry = entry
        self._directory = f"{DIRECTORY}/{entry['host']}"
        self._path = f"{self._directory}/hosts.toml"
        self.paths = {self._path: Use.FILE}
        plain = {key: declared.default for key, declared in _ACCESS.items()}
        self._mirrors: list[dict[str, Any]] = [
            {**plain, "url": mirror} if isinstance(mirror, str) else mirror
            for mirror in entry["mirrors"]
        ]
        if len({mirror["url"] for mirror in self._mirrors}) < len(self._mirrors):
            raise InputError(f"{self.id} lists a mirror twice; keep one", entry.where)
        self.secrets = []
        for access in (entry, *self._mirrors):
            if (access["username"] is None) != (access["password"] is None):
                problem = f"in {self.id}, `username` and `password` go together"
                raise InputError(problem, entry.where)
            if access["username"]:
                self.secrets = [*self.secrets, access["password"], _token(access)]
        if entry["host"] == "_default" and entry["username"] and not entry["server"]:
            problem = "credentials for _default would go to every registry; put them on a mirror"
            raise InputError(problem, entry.where)

    def observe(self, context: Context) -> Iterator[Change]:
        entry = self._entry
        context.needs.registry_directory = DIRECTORY
        # containerd looks for a host with a port under this spelling first, and reads only one.
        name, _, port = entry["host"].rpartition(":")
        preferred = f"{DIRECTORY}/{name}_{port}_"
        if name and context.host.files.exists(preferred):
            context.note(f"containerd reads {preferred} in place of this entry; remove it")
        lines = ["# Written by nodeprep, from its `registries` setting."]
        lines += [f"server = {json.dumps(entry['server'])}"] if entry["server"] else []
        own_ca = yield from self._authority(context, "ca", entry)
        lines += _access_lines(entry, own_ca, "header")
        # containerd 1.6 refuses a file without this table, and then uses none of it.
        lines += [] if self._mirrors else ["", "[host]"]
        for number, mirror in enumerate(self._mirrors, 1):
            ca = yield from self._authority(context, f"mirror-{number}-ca", mirror)
            table = f"host.{json.dumps(mirror['url'])}"
            lines += ["", f"[{table}]", 'capabilities = ["pull", "resolve"]']
            lines += _access_lines(mirror, ca or own_ca, f"{table}.header")
        mode = 0o600 if self.secrets else 0o644
        yield from managed_file(context, self._path, "\n".join([*lines, ""]), mode=mode)

    def _authority(
        self, context: Context, name: str, access: dict[str, Any]
    ) -> Generator[Change, None, str]:
        """Writes the CA's file, if there is one, and gives its path."""
        if not access["ca"]:
            return ""
        path = f"{self._directory}/nodeprep-{name}.crt"
        yield from managed_file(context, path, "".join(access["ca"]))
        return path


def _access_lines(access: dict[str, Any], ca: str, header_table: str) -> list[str]:
    lines = [f"ca = {json.dumps(ca)}"] if ca else []
    lines += ["skip_verify = true"] if access["skipVerify"] else []
    lines += ["override_path = true"] if access["overridePath"] else []
    if access["username"]:
        lines += [f"[{header_table}]", f'Authorization = "Basic {_token(access)}"']
    return lines


def _token(access: dict[str, Any]) -> str:
    pair = f"{access['username']}:{access['password']}"
    return binascii.b2a_base64(pair.encode(), newline=False).decode()


class ConfigPathStep(Step):
    """Points containerd at the hosts.toml files where no joiner writes its config."""

    phase = Phase.REGISTRIES
    quiet = True

    def __init__(self) -> None:
        super().__init__("containerd:config_path")

    def observe(self, context: Context) -> Iterator[Change]:
        files = context.host.files
        if files.exists("/usr/bin/nodeadm") or files.exists("/etc/eks/bootstrap.sh"):
            return
        line, restarts = f'config_path = "{DIRECTORY}"', ["containerd.service"]
        whole = f"version = 2\n\n[{_TABLES['2']}]\n{line}\n"
        found = files.read_text(_CONFIG)
        if found is None or found == whole:
            yield from managed_file(context, _CONFIG, whole, restarts=restarts)
            return
        pairs = (each.partition("#")[0].partition("=") for each in found.splitlines())
        version = next((value.strip() for key, _, value in pairs if key.strip() == "version"), "1")
        table = _TABLES.get(version, _TABLES["3"])
        yield from key_in_section(context, _CONFIG, table, line, restarts=restarts, check=_check)


def _check(config: str) -> None:
    """containerd must still start with it."""
    import tomli

    from nodeprep.cluster.containerd import clashing_registry_table

    try:
        plugins = tomli.loads(config).get("plugins", {})
    except tomli.TOMLDecodeError as error:
        raise StepError(
            f"can't add config_path to {_CONFIG} ({error}); give its registry table a "
            "[header] of its own"
        ) from None
    for plugin in plugins.values():
        clash = clashing_registry_table(plugin.get("registry", {}))
        if clash:
            raise StepError(
                f"{_CONFIG} has registry.{clash}, which containerd refuses beside hosts.toml "
                "files; move those settings under `registries`"
            )


def steps(entries: list[Entry]) -> list[Step]:
    return [RegistryStep(entry) for entry in entries]


def combine(chosen: list[Step]) -> list[Step]:
    return [*chosen, ConfigPathStep()] if chosen else []
