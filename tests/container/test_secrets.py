"""A secret in any field that can hold one appears in no output, journal, record or bundle."""

import base64
import io
import json
import tarfile

import pytest

from rigs.container import bootstrap_call, mime, node_config, script
from rigs.tree import document, nodeprep

MARK = "s3cr3t"
DIGEST = "0" * 64


def secret(field):
    return f"{MARK}-{field}"


def preparation(version, *commands):
    def of(field):
        return secret(f"{field}-{version}")

    unit = f"[Service]\nEnvironment=KEY={of('unit')}\nExecStart=/bin/true\n"
    leaky = {"run": 'echo "$KEY"; echo "$KEY" >&2', "secretEnvironment": {"KEY": of("command")}}
    return {
        "proxy": {
            "http": f"http://me:{of('proxy-http')}@127.0.0.1:9",
            "https": f"http://me:{of('proxy-https')}@127.0.0.1:9",
            "noProxy": [".cluster.test"],
        },
        "registries": [
            {
                "host": "docker.io",
                "mirrors": [{"url": "https://m.test", "username": "me", "password": of("mirror")}],
            },
            {"host": "registry.test", "username": "me", "password": of("registry")},
        ],
        "files": [
            {"path": "/etc/a", "content": of("file"), "secret": True},
            {"path": "/etc/b", "base64": encoded(of("base64")), "secret": True},
            {"path": "/etc/c", "content": of("private-file"), "mode": "0600"},
        ],
        "lines": [
            {"path": "/etc/d", "line": f"key={of('line')}", "match": "^key=", "secret": True},
            {"path": "/etc/e", "name": "keys", "block": of("block"), "secret": True},
        ],
        "units": [{"name": "example.service", "content": unit, "secret": True}],
        "commands": [
            {"name": "leaky", "once": "change", **leaky},
            {"name": "inline", "once": "change", "run": f"true {of('script')}"},
            *commands,
        ],
    }


def cluster_document(image):
    auth = '[plugins."io.containerd.grpc.v1.cri".registry.configs."r.test".auth]\n'
    spec = {
        "containerd": {"config": f'{auth}password = "{secret("containerd")}"\n'},
        "kubelet": {
            "flags": [f"--manifest-url-header=X-Key:{secret('flag')}"],
            "config": {"staticPodURLHeader": {"X-Key": [secret("header")]}},
        },
    }
    if image == "nodeadm":
        spec["instance"] = {"environment": {"kubelet": {"API_TOKEN": secret("environment")}}}
        spec["containerd"]["baseRuntimeSpec"] = {"process": {"env": [f"TOKEN={secret('spec')}"]}}
    return node_config(**spec)


def encoded(text):
    return base64.b64encode(text.encode()).decode()


def assert_clean(place, text):
    forms = [MARK, encoded(MARK), encoded("me:" + MARK)]
    leaks = [line for line in text.splitlines() if any(form in line for form in forms)]
    assert leaks == [], place


def check_everything_shown(node, commands):
    for command in commands:
        done = node.run(f"nodeprep {command}", check=False)
        assert done.stdout + done.stderr, command
        assert_clean(command, done.stdout + done.stderr)


def check_everything_kept(node):
    check_everything_shown(
        node,
        [
            "status --all",
            "status --json",
            "status --metrics",
            "doctor --timeout 150 --bundle /rig/bundle.tgz",
        ],
    )
    assert_clean("console", node.console())
    # nodeadm logs its own input, which nodeprep can't prevent.
    entries = map(json.loads, node.journal("--output=json", "--all").splitlines())
    ours = [entry for entry in entries if entry.get("SYSLOG_IDENTIFIER") != "nodeadm"]
    assert any(entry.get("NODEPREP_STEP") for entry in ours)
    assert_clean("journal", "\n".join(map(json.dumps, ours)))
    assert_clean("records", node.out("grep -r '' /var/lib/nodeprep /run/nodeprep"))
    assert_clean("cloud-init's log", node.read("/var/log/cloud-init-output.log"))

    assert node.out("stat -c %a /rig/bundle.tgz /var/lib/nodeprep-secrets").split() == [
        "600",
        "700",
    ]
    with tarfile.open(fileobj=io.BytesIO(node.read_bytes("/rig/bundle.tgz"))) as bundle:
        members = {each.name: bundle.extractfile(each).read().decode() for each in bundle}
    for name, text in members.items():
        assert_clean(name, text)
    return {name.partition("/")[2]: text for name, text in members.items()}


@pytest.mark.parametrize("image", ["final", "nodeadm"])
def test_no_secret_of_a_document_is_shown_or_recorded(boot, image):
    user_data = mime(document(preparation(1)), cluster_document(image))
    node = boot(image, user_data=user_data, prepare="nodeprep install --hook-bootstrap")
    assert node.read("/etc/a") == secret("file-1")
    assert secret("containerd") in node.read("/etc/containerd/config.toml")

    failing = {"name": "fails", "once": "boot", "run": "cat /etc/a; env | grep -i proxy=; false"}
    download = {"url": f"http://me:{secret('url')}@127.0.0.1:9/a?k={secret('query')}"}
    inputs = {
        "changed": preparation(2),
        "failing": preparation(2, failing),
        "download": {"files": [{"path": "/etc/f", "sha256": DIGEST, **download}]},
        "authority": {"certificates": [{"name": "corp", "sha256": DIGEST, **download}]},
        "refused": {
            "proxy": {"http": "http://p.test", "username": "me", "password": [secret("x")]}
        },
    }
    for name, spec in inputs.items():
        node.write(f"/root/{name}.yaml", document(spec))
    node.write("/root/broken.yaml", document({}) + f'password: "{secret("yaml")}\n')
    given = "-c /root/{}.yaml --name mine"
    check_everything_shown(
        node,
        [
            "plan " + given.format("changed"),
            "plan --json " + given.format("download"),
            "plan " + given.format("authority"),
            *("apply " + given.format(name) for name in ("changed", "refused", "broken")),
            "apply --json " + given.format("failing"),
        ],
    )
    assert node.read("/etc/a") == secret("file-2")
    members = check_everything_kept(node)
    assert "command:fails" in members["doctor.json"]
    assert "command:fails" in members["nodeprep.log"]
    assert "hostname-override" in members["kubelet-flags.json"]


def test_no_secret_of_a_call_is_shown_or_recorded(boot):
    docker = json.dumps({"bridge": "none", "labels": [f"a=http://me:{secret('docker')}@p.test"]})
    proxy = f"export HTTPS_PROXY=http://me:{secret('caller')}@127.0.0.1:9"
    call = bootstrap_call("--docker-config-json", docker)
    node = boot("mv", user_data=script(proxy, call), prepare="nodeprep install --hook-bootstrap")
    assert secret("docker") in node.read("/etc/docker/daemon.json")
    check_everything_shown(node, ["plan", "apply --json"])
    check_everything_kept(node)


def test_the_bundle_loses_what_a_daemon_logged_of_a_secret(boot):
    node = boot("final")
    spec = {"files": [{"path": "/etc/a", "content": secret("known"), "secret": True}]}
    node.run("nodeprep apply -c -", input=document(spec))
    said = f"loaded {secret('known')} with Authorization: Bearer {secret('unknown')}"
    node.write(
        "/run/systemd/system/containerd.service.d/leak.conf",
        f"[Service]\nExecStartPre=/bin/sh -c 'echo {said}; journalctl --sync'\n",
    )
    node.run("systemctl daemon-reload; systemctl start containerd")
    assert said in node.journal("-u", "containerd")
    node.run("nodeprep doctor --timeout 150 --bundle /rig/bundle.tgz", check=False)
    log = node.out("tar -xzOf /rig/bundle.tgz nodeprep-bundle/containerd.log")
    assert "loaded [hidden] with Authorization: Bearer [hidden]" in log
    assert_clean("bundle", node.out("tar -xzOf /rig/bundle.tgz"))


@pytest.mark.parametrize("command", ["inspect", "inspect --json", "lint", "lint --json"])
def test_reading_user_data_shows_no_secret(tmp_path, command):
    docker = json.dumps({"auths": {"r.test": {"auth": secret("docker")}}})
    proxy = f"export HTTPS_PROXY=http://me:{secret('caller')}@p.test"
    call = script(
        proxy, f"echo {proxy} >>/etc/profile", bootstrap_call("--docker-config-json", docker)
    )
    path = tmp_path / "user-data"
    path.write_text(mime(document(preparation(1)), cluster_document("nodeadm"), call))
    outcome = nodeprep(*command.split(), path)
    assert outcome.status in (0, 1) and outcome.stdout, outcome.stderr
    assert_clean(command, outcome.stdout + outcome.stderr)
