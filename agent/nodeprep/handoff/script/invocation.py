"""The one call of bootstrap.sh that stands for the merged request."""

from __future__ import annotations

import json
from typing import Any

from nodeprep.cluster.calls import FLAG_OF, FLAGS
from nodeprep.cluster.convert import to_bootstrap
from nodeprep.cluster.request import Request
from nodeprep.engine.context import Context
from nodeprep.engine.records import digest
from nodeprep.handoff.script import paths
from nodeprep.handoff.script.text import Script, regular_text


class Invocation:
    """`argv` and `environ` go to the script. The rest is set in its files afterwards."""

    def __init__(self, context: Context, request: Request, script: Script) -> None:
        given = {word for call in request.calls for word in call.argv if word in FLAGS}
        unknown_takes = (FLAGS.keys() - {"--service-ipv4-cidr"}) | given
        converted = to_bootstrap(request, script if script.recognised else unknown_takes)
        self.cluster = request.name
        self.gaps = [str(gap) for gap in converted.gaps]
        self.kubelet_config = converted.kubelet_config
        addresses = request.options.get("DNS_CLUSTER_IP", "").split(",")
        if len(addresses) > 1 and script.recognised and not script.splits_dns_list:
            self.kubelet_config = {"clusterDNS": addresses, **self.kubelet_config}
        self.containerd_fragments = request.containerd_fragments
        self.registry_directory = context.needs.registry_directory
        self.environ = converted.environ
        self.argv = [request.name]
        options = dict(zip(converted.argv[1::2], converted.argv[2::2]))
        for flag, value in options.items():
            # A file that the script sources can override a variable, but not a flag.
            if flag not in given and any(FLAGS[flag] in call.environ for call in request.calls):
                self.environ[FLAGS[flag]] = value
            else:
                self.argv += [flag, value]
        added = self._added_flags(request, script)
        self.argv += added

        parts: dict[str, Any] = {
            "the cluster": request.name,
            "the instance": context.records.instance,
            **options,
            **{FLAG_OF.get(name, name): value for name, value in self.environ.items()},
            "the script's own flags": added,
            "kubelet.config": self.kubelet_config,
            "containerd.config": [text for text, _ in self.containerd_fragments],
            "the registry directory": self.registry_directory,
        }
        config_file = request.options.get("CONTAINERD_CONFIG_FILE")
        if config_file and config_file not in paths.TRACKED:
            parts[config_file] = regular_text(context.host.files, config_file)
        # One digest a part, so that the report can name what changed without showing it.
        self.fingerprint = {
            name: digest(json.dumps(value, sort_keys=True, default=str).encode())
            for name, value in parts.items()
            if value
        }
        self.fingerprint.update(script.digests)

    @property
    def sets_containerd(self) -> bool:
        return bool(self.containerd_fragments or self.registry_directory)

    @staticmethod
    def _added_flags(request: Request, script: Script) -> list[str]:
        """Words that Amazon's script drops, but that a fork or a patched script may read."""
        calls = sorted(request.calls, key=lambda call: not call.generated)
        return [
            word
            for call in calls
            if not script.recognised or any(w[:2] == "--" and w in script for w in call.dropped)
            for word in call.dropped
        ]
