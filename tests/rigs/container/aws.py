"""Answers for the `aws` stand-in, which sends its arguments and environment here."""

import json
import re
from collections import namedtuple

from rigs.container.cluster import CIDR, CLUSTER, ENDPOINT, ca
from rigs.imds import NODE_NAME

Call = namedtuple("Call", "argv environment")


class Aws:
    def __init__(self):
        self.calls = []
        self.failing = {}  # operation, such as "describe-cluster" -> the error to print
        self.token = "node"  # the API server accepts no other
        self.clusters = {
            CLUSTER: {
                "name": CLUSTER,
                "status": "ACTIVE",
                "endpoint": ENDPOINT,
                "certificateAuthority": {"data": ca()},
                "kubernetesNetworkConfig": {"ipFamily": "ipv4", "serviceIpv4Cidr": CIDR},
            }
        }

    def operations(self):
        return [_split(call.argv)[0][1] for call in self.calls]

    def answer(self, body):
        count, *fields = body.decode(errors="replace").split("\0")[:-1]
        argv, variables = fields[: int(count)], fields[int(count) :]
        self.calls.append(Call(argv, dict(variable.split("=", 1) for variable in variables)))
        words, options = _split(argv)
        operation = words[1] if len(words) > 1 else ""
        if operation in self.failing:
            return 500, self.failing[operation] + "\n"
        try:
            value = _query(self._result(operation, options), options.get("query", ""))
        except LookupError as error:
            return 500, f"An error occurred when calling {operation}: {error}\n"
        as_text = options.get("output") == "text" or operation in ("wait", "get-login-password")
        return 200, (_text(value) if as_text else json.dumps(value, indent=4)) + "\n"

    def _result(self, operation, options):
        if operation in ("describe-cluster", "wait"):
            if options.get("name") not in self.clusters:
                raise LookupError(f"No cluster found for name: {options.get('name')}.")
            return "" if operation == "wait" else {"cluster": self.clusters[options["name"]]}
        network = {"MaximumNetworkInterfaces": 3, "Ipv4AddressesPerInterface": 10}
        return {
            "describe-instances": {
                "Reservations": [{"Instances": [{"PrivateDnsName": NODE_NAME}]}]
            },
            "describe-instance-types": {"InstanceTypes": [{"NetworkInfo": network}]},
            "get-login-password": "registry-password",
            "get-token": {
                "kind": "ExecCredential",
                "apiVersion": "client.authentication.k8s.io/v1beta1",
                "status": {"token": self.token},
            },
        }[operation]


def _split(argv):
    words, options, rest = [], {}, list(argv)
    while rest:
        word = rest.pop(0)
        name, equals, value = word[2:].partition("=")
        if not word.startswith("--"):
            words.append(word)
        elif not name.startswith("no-"):
            options[name] = value if equals or not rest else rest.pop(0)
    return [*words, "", ""], options


def _query(value, expression):
    """A little of JMESPath: a.b[0].c, which may end in {name: path, ...} or [path, ...]."""
    path, several = re.fullmatch(r"(.*?)(\{.*\}|\[[a-zA-Z].*\])?", expression.strip()).groups()
    for step in re.findall(r"\[\d*\]|\w+", path):
        if value is not None:
            value = value[int(step[1:-1] or 0)] if step[0] == "[" else value.get(step)
    if not several:
        return value
    items = several[1:-1].split(",")
    if several[0] == "[":
        return [_query(value, item) for item in items]
    return {item.split(":")[0].strip(): _query(value, item.split(":")[1]) for item in items}


def _text(value):
    if isinstance(value, dict):
        value = [value[key] for key in sorted(value)]
    return "\t".join(map(_text, value)) if isinstance(value, list) else str(value)
