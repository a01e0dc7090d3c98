"""Finds the passwords and tokens in a call or a NodeConfig, so that output can leave them out."""

from __future__ import annotations

import re
from typing import Any, Iterator

from nodeprep.cluster.calls import Call
from nodeprep.cluster.nodeconfig import NodeConfig
from nodeprep.cluster.tables import leaves, lookup
from nodeprep.config.errors import InputError

_SECRET_WORDS = ("password", "passwd", "secret", "token", "credential", "_key", "authorization")
_URL_PASSWORD = r"(?:://|^)[^/:@\s]*:(?!//)(\S+)@"


def secrets_of(source: Call | NodeConfig) -> Iterator[str]:
    for name, text in _named_texts(source):
        lowered = name.lower()
        if text and (lowered == "auth" or any(word in lowered for word in _SECRET_WORDS)):
            yield text
        if "@" in text:
            yield from re.findall(_URL_PASSWORD, text)


def _named_texts(source: Call | NodeConfig) -> Iterator[tuple[str, str]]:
    for name, value in source.kubelet.flags.items():
        yield "secret" if name == "manifest-url-header" else "", value or ""
    tables: list[Any] = []
    if isinstance(source, NodeConfig):
        tables.append(lookup(source.spec, "instance", "environment"))
        tables.append(lookup(source.spec, "kubelet", "config", "staticPodURLHeader"))
        variables = lookup(source.spec, "containerd", "baseRuntimeSpec", "process", "env")
        for variable in variables if isinstance(variables, list) else ():
            name, _, text = str(variable).partition("=")
            yield name, text
    tables.append(_runtime_config(source))
    for table in tables:
        for path, value in leaves(table if isinstance(table, dict) else {}):
            for item in value if isinstance(value, list) else [value]:
                if isinstance(item, str):
                    yield path[-1], item


def _runtime_config(source: Call | NodeConfig) -> Any:
    try:
        if isinstance(source, NodeConfig) and source.containerd_config:
            from nodeprep.cluster.containerd import parse_toml

            return parse_toml(source.containerd_config)
        if "DOCKER_CONFIG_JSON" in source.options:
            import json

            return json.loads(source.options["DOCKER_CONFIG_JSON"])
    except (InputError, ValueError, RecursionError):
        pass  # The source has a fatal problem, whose message quotes none of this text.
    return None
