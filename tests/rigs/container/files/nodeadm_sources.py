"""The nodeadm stand-in: reading and merging NodeConfig sources."""

import base64
import binascii
import gzip
import os
import socket
import sys

import yaml

FIELDS = {
    "cluster": "name apiServerEndpoint certificateAuthority cidr enableOutpost id",
    "kubelet": "config flags maxPodsExpression",
    "containerd": "config baseRuntimeSpec",
    "instance": "localStorage environment network",
}
NEWER_FIELDS = ("maxPodsExpression", "environment", "network")


class Fatal(Exception):
    pass


class NoConfig(Fatal):
    """User-data that a current nodeadm passes over, and an old one dies of."""


def metadata(path):
    address = os.environ.get("AWS_EC2_METADATA_SERVICE_ENDPOINT", "http://127.0.0.1:1338")
    host, _, port = address.split("/")[2].rpartition(":")

    def ask(line, header):
        with socket.create_connection((host, int(port)), 60) as connection:
            connection.sendall(f"{line} HTTP/1.0\r\nX-aws-ec2-metadata-{header}\r\n\r\n".encode())
            head, _, body = connection.makefile("rb").read().partition(b"\r\n\r\n")
        if head[9:12] != b"200":
            raise Fatal(f"{line}: status {head[9:12].decode()}")
        return body

    token = ask("PUT /latest/api/token", "token-ttl-seconds: 60").decode()
    return ask(f"GET /latest/{path}", f"token: {token}")


def load(sources, current, cached=None):
    specs = []
    for source in sources:
        if source == "imds://user-data":
            try:
                specs += _documents(_unpack(metadata("user-data")), current)
            except NoConfig as error:
                if not current:
                    raise
                print(f"warning: skipping user-data: {error}", file=sys.stderr)
        elif source.startswith("file://"):
            for path in _paths(source[len("file://") :], current):
                with open(path, "rb") as file:
                    specs += _documents(file.read(), current)
        else:
            raise Fatal(f"unsupported scheme: {source}")
    if not specs and cached is None:
        raise Fatal("no config in chain")
    merged = {} if specs else cached
    for spec in specs:
        merged = _merge_specs(merged, spec)
    return merged


def _paths(path, current):
    if not (current and os.path.isdir(path)):
        return [path]
    names = sorted(name for name in os.listdir(path) if name.endswith((".yaml", ".yml", ".json")))
    return [os.path.join(path, name) for name in names]


def _unpack(data):
    try:
        data = base64.b64decode(data.replace(b"\n", b"").replace(b"\r", b""), validate=True)
    except binascii.Error:
        data = bytes(data)
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def _documents(data, current):
    if b"multipart/" not in data.partition(b"\n\n")[0]:
        return [_spec(data, current)]
    import email

    message = email.message_from_bytes(data)
    parts = message.get_payload() if message.is_multipart() else []
    if any("MissingHeaderBody" in repr(part.defects) for part in parts):
        raise NoConfig("malformed MIME header")
    wanted = [part for part in parts if part.get_content_type() == "application/node.eks.aws"]
    if not wanted:
        raise NoConfig("could not find NodeConfig within UserData")
    return [_spec(_unpack(part.get_payload(decode=True)), current) for part in wanted]


def _spec(data, current):
    try:
        document = next(yaml.load_all(data, yaml.CSafeLoader), None)
        if (document["apiVersion"], document["kind"]) != ("node.eks.aws/v1alpha1", "NodeConfig"):
            raise ValueError("wrong kind")
        given = document.get("spec") or {}
        spec = {"featureGates": given.get("featureGates") or {}}
        for section, names in FIELDS.items():
            known = [name for name in names.split() if current or name not in NEWER_FIELDS]
            spec[section] = {k: v for k, v in (given.get(section) or {}).items() if k in known}
        authority = "".join(spec["cluster"].get("certificateAuthority", "").split())
        base64.b64decode(authority, validate=True)
    except (yaml.YAMLError, AttributeError, LookupError, TypeError, ValueError) as error:
        raise NoConfig(f"failed to decode a NodeConfig: {error!r}") from None
    return spec


def merge_maps(base, over):
    if not (isinstance(base, dict) and isinstance(over, dict)):
        return over
    return {**base, **{key: merge_maps(base.get(key), value) for key, value in over.items()}}


def _merge_specs(base, over):
    merged = {"featureGates": {**base.get("featureGates", {}), **over["featureGates"]}}
    for section in FIELDS:
        merged[section] = values = dict(base.get(section, {}))
        for key, value in over[section].items():
            if not value:
                continue
            if key == "flags":
                value = values.get(key, []) + value
            elif (section, key) == ("containerd", "config") and key in values:
                import tomli
                import tomli_w

                value = tomli_w.dumps(merge_maps(tomli.loads(values[key]), tomli.loads(value)))
            elif key in ("localStorage", "network"):
                value = {name: item for name, item in value.items() if item}
            values[key] = merge_maps(values.get(key), value)
    return merged


def validate(spec):
    cluster = spec["cluster"]
    required = ["name", "apiServerEndpoint", "certificateAuthority", "cidr"]
    for field in required + ["id"] * bool(cluster.get("enableOutpost")):
        if not cluster.get(field):
            raise Fatal(f"{field} is missing in cluster configuration")
