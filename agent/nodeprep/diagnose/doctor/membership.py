"""Checks with kubelet's own credentials: that they are accepted, and what its Node looks like."""

from __future__ import annotations

import json
import re
from typing import Any, Iterator
from urllib.parse import quote

from nodeprep.config.errors import StepError
from nodeprep.diagnose.doctor.facts import Facts
from nodeprep.diagnose.doctor.findings import Finding, Skip
from nodeprep.diagnose.doctor.kubelet_view import Kubeconfig
from nodeprep.diagnose.doctor.network import route
from nodeprep.diagnose.doctor.services import requested_labels
from nodeprep.host.apiserver import Answer
from nodeprep.host.processes import Processes

_ACCESS = "give the node's IAM role an EC2_LINUX access entry, or map it in aws-auth"


def _token(facts: Facts, kubeconfig: Kubeconfig) -> str:
    user = kubeconfig.user
    if "exec" not in user:
        path = user.get("tokenFile")
        text = facts.host.files.read_text(kubeconfig.beside(path)) if path else user.get("token")
        return str(text or "").strip()
    plugin = user["exec"]
    info = {"apiVersion": plugin.get("apiVersion"), "kind": "ExecCredential", "spec": {}}
    # Not the caller's environment: an AWS_PROFILE there would answer for someone else.
    environment = {
        **facts.kubelet().environment,
        **{each["name"]: str(each["value"]) for each in plugin.get("env") or ()},
        "KUBERNETES_EXEC_INFO": json.dumps(info),
    }
    argv = [str(word) for word in (plugin["command"], *(plugin.get("args") or ()))]
    processes = Processes(environment, facts.host.mutations)
    try:
        finished = processes.query(argv, check=False, seconds=facts.stage_seconds * 2)
    except StepError as error:
        raise StepError(str(error).partition("\n")[0].rstrip(":")) from None
    try:
        return str(json.loads(finished.stdout)["status"]["token"])
    except (ValueError, LookupError, TypeError):
        # Never its standard output, which is where a token would be.
        said = (finished.stderr.strip().splitlines() or ["it printed no token"])[-1]
        raise StepError(f"{argv[0]} failed: {facts.quote(said)}") from None


def _own_node(facts: Facts) -> Answer:
    def ask() -> Answer:
        way = route(facts)
        if way.kubeconfig is None:
            raise Skip("kubelet has no kubeconfig yet")
        token = _token(facts, way.kubeconfig)
        if not re.fullmatch(r"[!-~]*", token):
            raise StepError("its token has characters that no token has")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        paths = [way.kubeconfig.user.get(key) for key in ("client-certificate", "client-key")]
        certificate, key = (way.kubeconfig.beside(path or "") for path in paths)
        if not token and not all(paths):
            raise Skip("kubelet's kind of credentials is not one that doctor can use")
        name = quote(facts.kubelet().node_name, safe="")
        return way.get(f"/api/v1/nodes/{name}", headers, (certificate, key) if all(paths) else None)

    return facts.once("node", ask)


def _body(answer: Answer) -> dict[str, Any]:
    try:
        return dict(json.loads(answer.body))
    except (ValueError, TypeError):
        return {}


def check_credentials(facts: Facts) -> Iterator[Finding]:
    way = route(facts)
    try:
        answer = _own_node(facts)
    except StepError as error:
        fix = "check that the instance has a profile with the node's IAM role"
        yield way.broken("no-credentials", f"kubelet can't get a token: {error}", fix)
        return
    said = facts.quote(str(_body(answer).get("message", "")))
    if answer.status == 401:
        problem = "the API server doesn't accept the node's credentials (status 401)"
        fix = f"{_ACCESS}; check too that the cluster's name is right"
        yield way.broken("credentials-rejected", problem, fix)
    # Without a running kubelet the Node's name is only a guess, and so is this refusal.
    elif answer.status == 403 and facts.kubelet().words:
        problem = f"the node's credentials are accepted, but not as this Node's: {said}"
        fix = f"the node's name must be that of its identity; or {_ACCESS}"
        yield way.broken("credentials-forbidden", problem, fix)
    elif answer.status not in (200, 403, 404):
        problem = f"the API server answers with status {answer.status}: {said}"
        yield way.broken("api-server-error", problem, "check the cluster's health, and try again")


def check_node(facts: Facts) -> Iterator[Finding]:
    route(facts)
    if not facts.kubelet().words:
        raise Skip("kubelet is not running")
    answer, name = _own_node(facts), facts.kubelet().node_name
    if answer.status == 404:
        problem = f"the cluster has no Node {name}, though kubelet can reach it"
        fix = "if it was deleted, restart kubelet; otherwise see `journalctl -u kubelet`"
        yield Finding("node-missing", problem, fix)
        return
    node = _body(answer)
    for condition in node.get("status", {}).get("conditions", ()):
        if condition["type"] == "Ready" and condition["status"] != "True":
            said = facts.quote(condition.get("message", ""))
            network = "check the CNI's pods, such as aws-node, on this node"
            fix = network if "network" in said.lower() else f"see `kubectl describe node {name}`"
            yield Finding("node-not-ready", f"the Node {name} is not ready: {said}", fix)
    # Not taints: controllers are meant to remove those that hold a new node back.
    labels = node.get("metadata", {}).get("labels", {})
    lacking = [f"{k}={v}" for k, v in sorted(requested_labels(facts).items()) if labels.get(k) != v]
    if lacking:
        yield Finding(
            "node-labels",
            f"the Node {name} lacks {', '.join(lacking)}: kubelet labels a Node only when it "
            "first registers it",
            f"run `kubectl label node {name} --overwrite {' '.join(lacking)}`",
        )
