"""containerd's TOML: merging fragments, and moving keys between config versions 2 and 3."""

from __future__ import annotations

from typing import Any, Iterable, Mapping

from nodeprep.cluster.tables import KeyPath, Table, leaves, lookup, merged, put
from nodeprep.config.errors import InputError, Where

CRI = "io.containerd.grpc.v1.cri"
IMAGES = "io.containerd.cri.v1.images"
RUNTIME = "io.containerd.cri.v1.runtime"

# Version 3 split the CRI plugin in three. These keys stayed, these went to the image plugin
# (version 2 path, version 3 path), and all others went to the runtime plugin.
_SERVER_KEYS = (
    "disable_tcp_service",
    "stream_server_address",
    "stream_server_port",
    "stream_idle_timeout",
    "enable_tls_streaming",
    "x509_key_pair_streaming",
)
_IMAGE_KEYS: tuple[tuple[KeyPath, KeyPath], ...] = (
    (("sandbox_image",), ("pinned_images", "sandbox")),
    (("containerd", "snapshotter"), ("snapshotter",)),
    (("containerd", "disable_snapshot_annotations"), ("disable_snapshot_annotations",)),
    (("containerd", "discard_unpacked_layers"), ("discard_unpacked_layers",)),
    (("registry",), ("registry",)),
    (("image_decryption",), ("image_decryption",)),
    (("max_concurrent_downloads",), ("max_concurrent_downloads",)),
    (("image_pull_progress_timeout",), ("image_pull_progress_timeout",)),
    (("image_pull_with_sync_fs",), ("image_pull_with_sync_fs",)),
    (("stats_collect_period",), ("stats_collect_period",)),
)


def parse_toml(text: str, where: Where | None = None) -> Table:
    import tomli

    try:
        return tomli.loads(text)
    except tomli.TOMLDecodeError as error:
        raise InputError(f"not valid TOML: {error}", where) from None
    except (RecursionError, ValueError):
        raise InputError("not valid TOML: a value is too deep or too long", where) from None


def dump_toml(table: Mapping[str, Any]) -> str:
    import tomli_w

    return tomli_w.dumps(table)


def names_version(table: Mapping[str, Any]) -> int | None:
    """The config version whose plugin names the table uses; None if it suits both."""
    plugins = table.get("plugins")
    if not isinstance(plugins, dict):
        return None
    if IMAGES in plugins or RUNTIME in plugins:
        return 3
    cri = plugins.get(CRI)
    return 2 if isinstance(cri, dict) and any(key not in _SERVER_KEYS for key in cri) else None


def config_version(table: Mapping[str, Any]) -> int:
    """The version whose plugin names a whole config file uses. Version 4 keeps those of 3."""
    return 3 if table.get("version") in (3, 4) else 2


def clashing_registry_table(registry: Mapping[str, Any]) -> str:
    """The older table in a `registry` table, if any, that containerd refuses beside config_path."""
    if registry.get("mirrors"):
        return "mirrors"
    configs = registry.get("configs")
    hosts = configs.values() if isinstance(configs, dict) else ()
    return "configs.*.tls" if any(isinstance(e, dict) and "tls" in e for e in hosts) else ""


def for_version(table: Mapping[str, Any], version: int) -> tuple[Table, list[str]]:
    """The fragment under that version's names, and the keys that have no place there."""
    result: Table = {}
    stranded = []
    for path, value in leaves(table):
        moved = _to_version_3(path) if version == 3 else _to_version_2(path)
        if moved is None:
            stranded.append(".".join(path[2:]) or path[1])
        elif path == ("version",):
            result["version"] = version
        elif value != {} or lookup(result, *moved) is None:
            put(result, moved, value)
    return result, stranded


def _to_version_3(path: KeyPath) -> KeyPath:
    key = path[2:]
    if path[:2] != ("plugins", CRI) or not key or key[0] in _SERVER_KEYS:
        return path
    for old, new in _IMAGE_KEYS:
        if key[: len(old)] == old:
            return ("plugins", IMAGES, *new, *key[len(old) :])
    return ("plugins", RUNTIME, *_runtime_key(key, "sandbox_mode", "sandboxer"))


def _to_version_2(path: KeyPath) -> KeyPath | None:
    key = path[2:]
    if path[:2] == ("plugins", RUNTIME):
        return ("plugins", CRI, *_runtime_key(key, "sandboxer", "sandbox_mode"))
    if path[:2] != ("plugins", IMAGES):
        return path
    for old, new in _IMAGE_KEYS:
        if key[: len(new)] == new:
            return ("plugins", CRI, *old, *key[len(new) :])
    return None if key else ("plugins", CRI)


def _runtime_key(key: KeyPath, old: str, new: str) -> KeyPath:
    """Renames one setting of any named runtime."""
    is_it = key[:2] == ("containerd", "runtimes") and key[3:] == (old,)
    return (*key[:3], new) if is_it else key


def merge_fragments(
    fragments: Iterable[tuple[str, str]], version: int | None = None
) -> tuple[Table, list[str]]:
    """Merge `(TOML, source)` pairs under one version's names, with a notice for each mismatch.

    Without a version it is the one that nodeadm would choose: 3 if any fragment uses its names.
    """
    tables = [(parse_toml(text, Where(source)), source) for text, source in fragments]
    if version is None:
        version = max((names_version(table) or 2 for table, _ in tables), default=2)
    result: Table = {}
    notices = []
    for table, source in tables:
        converted, stranded = for_version(table, version)
        result = merged(result, converted)
        if names_version(table) not in (None, version):
            notices.append(
                f"{source}: containerd.config uses version {names_version(table)} plugin names, "
                f"but the config is version {version}; its keys are applied under that version's"
                + (f", except {', '.join(stranded)}, which it lacks" if stranded else "")
            )
    return result, notices
