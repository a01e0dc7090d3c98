"""What kubelet, containerd and docker loaded each time that they started."""

import json


class Start:
    """`argv`, `environment`, and `files`: path -> text of the configuration at that moment."""

    def __init__(self, record):
        self.argv, self.environment, self.files = [], {}, {}
        fields = record.decode(errors="replace").split("\0")
        for kind, name, value in zip(fields[::3], fields[1::3], fields[2::3]):
            if kind == "argument":
                self.argv.append(value)
            else:
                (self.files if kind == "file" else self.environment)[name] = value

    def values(self, flag):
        """Each value given for a flag such as "--max-pods", in order."""
        found = []
        for word, following in zip(self.argv, [*self.argv[1:], ""]):
            if word == flag or word.startswith(flag + "="):
                found.append(following if word == flag else word[len(flag) + 1 :])
        return found

    def flag(self, flag):
        return (self.values(flag) or [None])[-1]

    @property
    def config(self):
        """kubelet's config file with its drop-ins merged in."""
        config = json.loads(self.files[self.flag("--config")])
        for path in sorted(self.files):
            if path.endswith(".conf"):
                config = _merge(config, json.loads(self.files[path]))
        return config

    @property
    def kubeconfig(self):
        return self.files.get(self.flag("--bootstrap-kubeconfig") or self.flag("--kubeconfig"))

    @property
    def labels(self):
        pairs = ",".join(self.values("--node-labels")).split(",")
        return dict(pair.partition("=")[::2] for pair in pairs if pair)

    @property
    def taints(self):
        """As "key=value:Effect". As in kubelet, the last flag replaces everything else."""
        if self.values("--register-with-taints"):
            return [taint for taint in self.flag("--register-with-taints").split(",") if taint]
        return [taint_text(taint) for taint in self.config.get("registerWithTaints", [])]

    @property
    def max_pods(self):
        return int(self.flag("--max-pods") or self.config.get("maxPods", 110))

    @property
    def loaded(self):
        """What to compare between nodes. nodeadm's flags come in random order."""
        flags = {word.split("=")[0] for word in self.argv if word.startswith("--")}
        return {**{flag: self.values(flag) for flag in flags}, **self.files}


def taint_text(taint):
    value = "=" + taint["value"] if taint.get("value") else ""
    return f"{taint['key']}{value}:{taint['effect']}"


def _merge(base, over):
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return {**base, **{key: _merge(base.get(key), value) for key, value in over.items()}}
