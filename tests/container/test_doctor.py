"""doctor names the right cause first, for faults planted one at a time."""

import json
import subprocess
import textwrap
from contextlib import contextmanager

import pytest

from rigs.container import (
    ENDPOINT,
    NODE_NAME,
    bootstrap_call,
    ca_pem,
    mime,
    node_config,
    script,
    wait_for,
)
from rigs.tree import document

CNI = {
    "/etc/cni/net.d/10-lo.conflist": json.dumps(
        {"cniVersion": "0.3.1", "name": "lo", "plugins": [{"type": "loopback"}]}
    )
}
KUBELET = {"flags": ["--node-labels=team=a", "--register-with-taints=gpu=1:NoSchedule", "--v=1"]}
PREPARATION = {"files": [{"path": "/etc/example.conf", "content": "a\n"}], "labels": {"zone": "b"}}
INSTALL = "nodeprep install --hook-bootstrap"
DROP_IN = "/run/systemd/system/{}.service.d/fault.conf"
# The kernel's clock is the host's, so only doctor's process is shown another time.
CLOCK_SHIM = """
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>
int clock_gettime(clockid_t id, struct timespec *now) {
  int status = syscall(SYS_clock_gettime, id, now);
  if (id == CLOCK_REALTIME) now->tv_sec += atol(getenv("SKEW"));
  return status;
}
time_t time(time_t *out) {
  struct timespec now;
  clock_gettime(CLOCK_REALTIME, &now);
  return out ? *out = now.tv_sec : now.tv_sec;
}
"""


def doctor(node, env=None):
    done = node.run("nodeprep doctor --json --timeout 150 --debug", check=False, env=env)
    found = json.loads(done.stdout)
    assert (done.returncode, done.stderr) == (0 if found["ok"] else 1, "")
    return found


def assert_first(node, cause, words, env=None):
    findings = doctor(node, env)["findings"]
    assert [each["cause"] for each in findings[:1]] == [cause], findings
    assert words in findings[0]["message"] + findings[0]["fix"]


def is_ready(node):
    conditions = (node.node_object() or {}).get("status", {}).get("conditions", [])
    return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


@contextmanager
def shell(node, plant, repair):
    try:
        node.run(plant)
        yield
    finally:
        node.run(repair)


@contextmanager
def edited(node, path, change, then="true"):
    with shell(node, f"cp -a {path} /rig/saved", f"cp -a /rig/saved {path}; {then}"):
        node.run(f"{change} {path}; {then}")
        yield


@contextmanager
def drop_in(node, unit, text):
    path = DROP_IN.format(unit)
    restart = f"systemctl daemon-reload; systemctl restart {unit}"
    node.write(path, f"[Service]\n{text}\n")
    with shell(node, f"{restart} || true", f"rm {path}; {restart}"):
        yield


@contextmanager
def attribute(holder, name, value):
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)


@contextmanager
def node_patched(node, patch, repair):
    def send(body):
        path = f"/api/v1/nodes/{NODE_NAME}"
        assert node.cluster.request("PATCH", path, body, "application/merge-patch+json")[0] == 200

    send(patch)
    try:
        yield
    finally:
        send(repair)


@contextmanager
def node_deleted(node):
    node.cluster.delete_nodes()
    try:
        yield
    finally:
        node.run("systemctl restart kubelet")
        wait_for(lambda: is_ready(node), "the Node to return")


@contextmanager
def network_plugin_gone(node):
    [path] = CNI
    restart = "systemctl restart containerd kubelet"
    with shell(node, f"mv {path} /rig/cni; {restart}", f"mv /rig/cni {path}; {restart}"):
        wait_for(lambda: "NetworkReady=false" in json.dumps(node.node_object()), "NotReady")
        yield
    wait_for(lambda: is_ready(node), "the Node to be ready")


@contextmanager
def proxy_that_wants_a_password(node):
    node.write("/run/proxy.conf", "Port 3128\nListen 127.0.0.1\nBasicAuth user right\n")
    start = "systemd-run -u rig-proxy tinyproxy -d -c /run/proxy.conf"
    with shell(node, start, "systemctl stop rig-proxy"):
        wait_for(lambda: node.out("ss -Hltn sport 3128"), "the proxy")
        with drop_in(node, "kubelet", "Environment=HTTPS_PROXY=http://user:right@127.0.0.1:3128"):
            checks = {each["check"]: each["status"] for each in doctor(node)["checks"]}
            assert (checks["dns"], checks["proxy"], checks["tls"]) == ("skipped", "ok", "ok")
        with drop_in(node, "kubelet", "Environment=HTTPS_PROXY=http://user:wrong@127.0.0.1:3128"):
            yield


def impostor(node):
    """Another server answers at the API server's address."""
    serve = "openssl s_server -quiet -www -accept 127.0.0.2:443 -cert /run/c -key /run/k"
    return shell(
        node,
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -subj /CN=x"
        f" -keyout /run/k -out /run/c; systemd-run -u rig-impostor {serve};"
        " until ss -Hltn | grep -q 127.0.0.2:443; do sleep 0.05; done;"
        " sed -i 's/.* api.cluster/127.0.0.2 api.cluster/' /etc/hosts",
        "sed -i s/127.0.0.2/127.0.0.1/ /etc/hosts; systemctl stop rig-impostor",
    )


CONTAINERD_CONFIG = "/etc/containerd/config.toml"
PAUSE = "localhost/kubernetes/pause:latest"
FAULTS = {
    "metadata is off": ("metadata-unreachable", "403", lambda n: attribute(n.imds, "status", 403)),
    "a typo in a baked input": (
        "input-refused",
        "did you mean 'files'",
        lambda n: shell(
            n,
            f"mkdir -p /etc/nodeprep/config.d; echo '{document({'filez': []})}'"
            " >/etc/nodeprep/config.d/typo.yaml",
            "rm /etc/nodeprep/config.d/typo.yaml",
        ),
    ),
    "a managed file was edited": (
        "drift",
        "file:/etc/example.conf",
        lambda n: edited(n, "/etc/example.conf", "echo b >"),
    ),
    "a full disk": (
        "disk-full",
        "/var/log/pods",
        lambda n: shell(
            n,
            "mkdir -p /var/log/pods; mount -t tmpfs -o size=4k full /var/log/pods;"
            " echo full >/var/log/pods/file",
            "umount --lazy /var/log/pods",
        ),
    ),
    "the pause image is gone": (
        "pause-image-missing",
        "/etc/eks/pause.tar",
        lambda n: shell(
            n,
            f"ctr -n k8s.io images rm {PAUSE}",
            "ctr -n k8s.io images import --no-unpack /etc/eks/pause.tar",
        ),
    ),
    "xtables.lock is a directory": (
        "xtables-lock",
        "lockFiles",
        lambda n: shell(
            n,
            "rm -f /run/xtables.lock; mkdir /run/xtables.lock",
            "rmdir /run/xtables.lock; touch /run/xtables.lock",
        ),
    ),
    "kubelet's config is empty": (
        "kubelet-config",
        "config.json is empty",
        lambda n: edited(n, "/etc/kubernetes/kubelet/config.json", ": >"),
    ),
    "the CA file was replaced": (
        "drift",
        "nodeadm",
        lambda n: edited(n, "/etc/kubernetes/pki/ca.crt", f"echo '{ca_pem('other')}' >"),
    ),
    "the name doesn't resolve": (
        "dns",
        "api.cluster.test",
        lambda n: edited(n, "/etc/hosts", "sed -i /api.cluster/d"),
    ),
    "nothing listens": (
        "tcp",
        "refused",
        lambda n: edited(n, "/etc/hosts", "sed -i 's/.* api.cluster/127.0.0.3 api.cluster/'"),
    ),
    "another cluster answers": ("wrong-ca", "/etc/kubernetes/pki/ca.crt", impostor),
    "no instance profile": (
        "no-credentials",
        "Unable to locate credentials",
        lambda n: attribute(n.aws, "failing", {"get-token": "Unable to locate credentials"}),
    ),
    "the role is unknown": (
        "credentials-rejected",
        "access entry",
        lambda n: attribute(n.aws, "token", "unknown"),
    ),
    "the role is no node's": (
        "credentials-forbidden",
        "stranger",
        lambda n: attribute(n.aws, "token", "stranger"),
    ),
    "the Node lacks labels": (
        "node-labels",
        f"kubectl label node {NODE_NAME} --overwrite team=a zone=b",
        lambda n: node_patched(
            n,
            {"metadata": {"labels": {"team": None, "zone": "c"}}},
            {"metadata": {"labels": {"team": "a", "zone": "b"}}},
        ),
    ),
    "the Node was deleted": ("node-missing", NODE_NAME, node_deleted),
    "no network plugin": ("node-not-ready", "aws-node", network_plugin_gone),
    "kubelet is masked": (
        "kubelet-masked",
        "unmask",
        lambda n: shell(
            n,
            "mkdir -p /run/systemd/system.control; cd /run/systemd/system.control;"
            " ln -s /dev/null kubelet.service; systemctl daemon-reload",
            "rm /run/systemd/system.control/kubelet.service; systemctl daemon-reload",
        ),
    ),
    "kubelet is stopped": (
        "kubelet-stopped",
        "inactive",
        lambda n: shell(n, "systemctl stop kubelet", "systemctl start kubelet"),
    ),
    "kubelet refuses a flag": (
        "kubelet-failing",
        "unknown flag: --no-such",
        lambda n: drop_in(
            n,
            "kubelet",
            "ExecStart=\nExecStart=/opt/kubernetes/kubelet --no-such\nRestart=no\n"
            "ExecStopPost=journalctl --sync",
        ),
    ),
    "a drop-in overrides a flag": (
        "kubelet-settings",
        "--v=1",
        lambda n: drop_in(
            n, "kubelet", "ExecStart=\nExecStart=/usr/bin/kubelet $NODEADM_KUBELET_ARGS --v=0"
        ),
    ),
    "the proxy is down": (
        "proxy-unreachable",
        "127.0.0.1 port 9",
        lambda n: drop_in(n, "kubelet", "Environment=HTTPS_PROXY=http://127.0.0.1:9"),
    ),
    "the proxy's password is wrong": ("proxy-refuses", "password", proxy_that_wants_a_password),
    "containerd is stopped": (
        "runtime-stopped",
        "containerd",
        lambda n: shell(
            n, "systemctl stop containerd kubelet", "systemctl start containerd kubelet"
        ),
    ),
    "containerd's config is broken": (
        "runtime-failing",
        "failed to load TOML",
        lambda n: edited(
            n, CONTAINERD_CONFIG, "echo [ >>", "systemctl restart containerd; journalctl --sync"
        ),
    ),
    "containerd has no CRI": (
        "cri-unavailable",
        "disabled_plugins",
        lambda n: edited(
            n,
            CONTAINERD_CONFIG,
            """sed -i '1i disabled_plugins = ["io.containerd.grpc.v1.cri"]'""",
            "systemctl restart containerd",
        ),
    ),
}


def settle(node):
    """After a repair, until doctor finds nothing: a restarted kubelet reports by and by."""
    found = []

    def healthy():
        found[:] = doctor(node)["findings"]
        return not found

    try:
        wait_for(healthy, "doctor to find nothing")
    except TimeoutError:
        pytest.fail(f"the node did not recover: {found}")


def test_on_a_real_kubelet_each_fault_is_named_first(boot):
    """One test, since the faults share a node and a process has one API server."""
    user_data = mime(node_config(kubelet=KUBELET), document(PREPARATION), script("true"))
    node = boot("nodeadm", user_data=user_data, real_kubelet=True, files=CNI, prepare=INSTALL)
    wait_for(lambda: is_ready(node), "the Node to be ready")
    before = node.snapshot()
    with node.mutations() as mutations:
        healthy = doctor(node)
    assert healthy["findings"] == []
    assert [each["check"] for each in healthy["checks"] if each["status"] != "ok"] == ["proxy"]
    assert (mutations, before.changes(node.snapshot())) == ([], [])

    shim = ["gcc", "-shared", "-fPIC", "-xc", "-o", node.share / "clock.so", "-"]
    subprocess.run(shim, input=CLOCK_SHIM, text=True, check=True)
    for skew, words in ((3600, "ahead of the API server's"), (-(10**9), "not yet valid")):
        assert_first(node, "clock", words, {"LD_PRELOAD": "/rig/clock.so", "SKEW": str(skew)})

    for name, (cause, words, planted) in FAULTS.items():
        print("planting:", name)
        with planted(node):
            assert_first(node, cause, words)
    node.run("systemctl restart kubelet")
    settle(node)


def call():
    return script(bootstrap_call())


LAUNCHES = {
    "no user-data": ("final", lambda: None, "no-user-data", "launch template"),
    "a call on nodeadm": ("nodeadm", call, "wrong-flavour", "translate"),
    "a NodeConfig on AL2": ("final", node_config, "wrong-flavour", "nodeprep apply"),
    "Bottlerocket's": (
        "final",
        lambda: f'[settings.kubernetes]\napi-server = "{ENDPOINT}"\n',
        "user-data-foreign",
        "Bottlerocket",
    ),
    "indented": ("final", lambda: textwrap.indent(call(), "  "), "part-not-run", "#!"),
    "nothing joins": ("final", lambda: script("true"), "no-join", "custom image"),
    "a script fails": (
        "final",
        lambda: script("false", bootstrap_call()),
        "part-failed",
        "part-001",
    ),
    "nodeadm fails": (
        "nodeadm",
        lambda: node_config(cluster={"cidr": ""}),
        "joiner-failed",
        "cidr is missing",
    ),
}


@pytest.mark.parametrize("launch", LAUNCHES)
def test_a_launch_that_went_wrong(boot, launch):
    image, user_data, cause, words = LAUNCHES[launch]
    node = boot(image, user_data=user_data())
    node.run("journalctl --sync")
    assert_first(node, cause, words)
    if cause == "part-failed":
        node.reboot()
        assert_first(node, cause, words)


def test_user_data_that_cloud_init_never_read(boot):
    assert_first(boot("final", user_data=call(), cloud_init=False), "user-data-not-read", "source")


def test_a_failed_step_is_on_the_console_in_status_and_first_in_doctor(boot):
    failing = document(
        {"commands": [{"name": "agent", "run": "echo no licence; false", "once": "boot"}]}
    )
    node = boot("final", prepare=INSTALL, user_data=mime(failing, call()))
    findings = doctor(node)["findings"]
    assert [each["cause"] for each in findings[:2]] == ["step-failed", "gate-closed"]
    assert "command:agent" in findings[0]["message"]
    assert node.run("nodeprep doctor", check=False).stdout.startswith("1. step-failed: command:")

    def console_lines():
        return [line for line in node.console().splitlines() if line.startswith("nodeprep: ")]

    [line] = wait_for(console_lines, "a line on the console")
    assert "command:agent" in line and "no licence" in line
    assert node.out("nodeprep status").startswith("The gate is closed")
    assert "nodeprep_gate_closed 1" in node.out("nodeprep status --metrics")


def test_on_a_stock_bootstrap_sh_node_it_finds_the_second_calls_lost_labels(boot):
    node = boot("final", real_kubelet=True, files=CNI)
    node.run(bootstrap_call())
    wait_for(lambda: is_ready(node), "the Node to be ready")
    assert doctor(node)["findings"] == []
    node.run(bootstrap_call("--kubelet-extra-args", "--node-labels=group=a"))
    assert [each["cause"] for each in doctor(node)["findings"]] == [
        "kubelet-settings",
        "node-labels",
    ]


def test_a_script_that_hangs_is_named_and_so_is_the_hold_that_it_causes(boot):
    hanging = script("touch /rig/hanging; sleep infinity", bootstrap_call())
    node = boot("final", prepare=INSTALL, user_data=mime(call(), hanging), wait=False)
    wait_for((node.share / "hanging").exists, "the second script")
    findings = doctor(node)["findings"]
    assert [each["cause"] for each in findings[:2]] == ["kubelet-held", "cloud-init-unfinished"]
    assert "part-002" in findings[0]["message"]
