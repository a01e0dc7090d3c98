"""What bootstrap.sh is called with, what counts as its input, and the settings made after it."""

import pytest
import tomli

from nodeprep.cluster.calls import FLAGS, parse_call
from nodeprep.cluster.request import merge
from nodeprep.config.errors import StepError
from nodeprep.engine.context import Context
from nodeprep.engine.records import Records
from nodeprep.handoff import hook, registration
from nodeprep.handoff.script import memory, paths, settings
from nodeprep.handoff.script.invocation import Invocation
from nodeprep.handoff.script.text import Script
from nodeprep.host.machine import Host
from nodeprep.steps import registry
from rigs.tree import Root

SCRIPT = "/etc/eks/bootstrap.sh"
CRI, IMAGES = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"


def script_text(flags=FLAGS, ending=""):
    labels = "".join(f"  {flag}) ;;\n" for flag in flags)
    return (
        f"#!/bin/bash\ncase $1 in\n{labels}esac\n"
        f"sed s,MASTER_ENDPOINT,x, /var/lib/kubelet/kubeconfig\nsystemctl start kubelet\n{ending}"
    )


@pytest.fixture
def root(tmp_path):
    root = Root(tmp_path)
    root.write(SCRIPT, script_text())
    return root


def invoke(root, *words, **environ):
    host = Host(str(root.path))
    context = Context(host, Records(host.files, "i-1"), registry.undo)
    request = merge([parse_call(["demo", *words], environ, "the call")])
    return Invocation(context, request, Script(host.files))


def test_flags_stay_flags_and_variables_stay_variables(root):
    call = invoke(root, "--ip-family", "ipv4", USE_MAX_PODS="false", PAUSE_CONTAINER_IMAGE="a/b")
    assert call.argv == ["demo", "--ip-family", "ipv4"]
    assert call.environ == {"USE_MAX_PODS": "false", "PAUSE_CONTAINER_IMAGE": "a/b"}


def test_an_old_script_gets_what_it_understands_and_the_rest_is_reported(root):
    root.write(SCRIPT, script_text(["--dns-cluster-ip", "--added"]))
    call = invoke(root, "--service-ipv4-cidr", "10.9.0.0/16", "--cluster-id", "a", "--added", "1")
    assert call.argv == ["demo", "--added", "1"]
    assert call.environ == {"SERVICE_IPV4_CIDR": "10.9.0.0/16"}
    assert len(call.gaps) == 1 and "--cluster-id" in call.gaps[0]


def test_several_dns_addresses_are_set_after_a_script_that_takes_them_for_one(root):
    words = ("--dns-cluster-ip", "169.254.20.10,10.100.0.10")
    assert invoke(root, *words).kubelet_config == {"clusterDNS": ["169.254.20.10", "10.100.0.10"]}
    assert invoke(root, "--dns-cluster-ip", "10.100.0.10").kubelet_config == {}
    root.write(SCRIPT, script_text(ending="jq '.clusterDNS = ($ips | split(\",\"))'\n"))
    assert invoke(root, *words).kubelet_config == {}


def test_the_fingerprint_follows_patches_and_sourced_files_but_not_repeats(root):
    patch = '[ -e /etc/a ] && . "/etc/a"\n'
    stock = invoke(root).fingerprint
    root.write(SCRIPT, hook.with_hook(script_text(), hook.line_for("/bin/x", "bootstrap")))
    assert invoke(root).fingerprint == stock
    root.write(SCRIPT, script_text(ending=patch))
    root.write("/etc/a", "source /etc/b\n")
    root.write("/etc/b", "source /etc/a\nsource /etc\nX=1\n")
    patched = invoke(root).fingerprint
    root.write(SCRIPT, script_text(ending=patch + "\n" + patch))
    assert stock != patched == invoke(root).fingerprint
    root.write("/etc/b", "source /etc/a\nsource /etc\nX=2\n")
    assert invoke(root).fingerprint != patched


def test_the_containerd_config_file_counts_by_its_content(root):
    root.write("/etc/mine.toml", "a = 1")
    first = invoke(root, "--containerd-config-file", "/etc/mine.toml").fingerprint
    root.write("/etc/mine.toml", "a = 2")
    assert invoke(root, "--containerd-config-file", "/etc/mine.toml").fingerprint != first


@pytest.mark.parametrize(
    ("ending", "can_wait"),
    [("# kubelet runs\necho done\n", True), ("until pgrep kubelet; do :; done\n", False)],
)
def test_a_script_that_goes_on_to_use_kubelet_starts_it_itself(root, ending, can_wait):
    root.write(SCRIPT, script_text(ending=ending))
    assert Script(Host(str(root.path)).files).start_can_wait == can_wait


def with_containerd(root, stock, fragment, directory=None):
    call = invoke(root)
    call.containerd_fragments, call.registry_directory = [(fragment, "user-data:9")], directory
    contents = {**dict.fromkeys(paths.TRACKED), paths.CONTAINERD_CONFIG: stock}
    result, notices = settings.applied(contents, call)
    assert settings.containerd_holds(result[paths.CONTAINERD_CONFIG], call)
    assert not settings.containerd_holds(stock, call)
    return tomli.loads(result[paths.CONTAINERD_CONFIG])["plugins"], notices


def test_one_key_in_a_version_3_config_keeps_the_rest(root):
    stock = f'version = 3\n[plugins."{IMAGES}".pinned_images]\nsandbox = "pause"\n'
    fragment = f'[plugins."{CRI}".containerd]\ndiscard_unpacked_layers = false\n'
    plugins, notices = with_containerd(root, stock, fragment, "/etc/containerd/certs.d")
    assert plugins == {
        IMAGES: {
            "pinned_images": {"sandbox": "pause"},
            "discard_unpacked_layers": False,
            "registry": {"config_path": "/etc/containerd/certs.d"},
        }
    }
    assert "user-data:9" in notices[0]


@pytest.mark.parametrize("table", ['mirrors."docker.io"', 'configs."docker.io".tls'])
def test_an_older_registry_table_beside_a_registry_directory_is_refused(root, table):
    fragment = f'[plugins."{CRI}".registry.{table}]\nkey = "value"\n'
    with pytest.raises(StepError, match=f"registry.{table.partition('.')[0]}"):
        with_containerd(root, "version = 2", fragment, "/etc/containerd/certs.d")


@pytest.mark.parametrize("content", ["", "[]", '{"format": 1}', '{"format": 9}'])
def test_a_damaged_memory_is_named(root, content):
    root.write(memory.PATH, content)
    with pytest.raises(StepError, match=memory.PATH):
        memory.Memory(Records(Host(str(root.path)).files, ""))


def test_the_commands_that_bring_a_registered_node_up_to_date():
    old = {"labels": {"a": "1", "b": "1", "c": "1"}, "taints": ["t=1:NoSchedule", "u:NoExecute"]}
    new = {"labels": {"a": "1", "b": "2"}, "taints": ["t=2:NoSchedule"]}
    assert registration.kubectl_commands("n", old, new) == [
        "kubectl label node n --overwrite b=2 c-",
        "kubectl taint node n --overwrite t=2:NoSchedule u:NoExecute-",
    ]
