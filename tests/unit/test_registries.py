"""The registries step on a directory tree. The container tests pull with what it writes."""

import pytest
import tomli

from nodeprep.cluster import containerd
from rigs import authority
from rigs.tree import Root, check_step

MIRRORED = {"registries": [{"host": "docker.io", "mirrors": ["https://mirror.example.com"]}]}
HOSTS = "/etc/containerd/certs.d/docker.io/hosts.toml"
CONFIG = "/etc/containerd/config.toml"
CRI, IMAGES = "io.containerd.grpc.v1.cri", "io.containerd.cri.v1.images"


def private():
    mirrors = [
        {
            "url": "https://z.example.com/v2/hub",
            "overridePath": True,
            "ca": authority.pem("partner"),
        },
        {"url": "https://a.example.com", "username": "me", "password": "hunter2"},
    ]
    return {"registries": [{"host": "docker.io", "ca": authority.pem(), "mirrors": mirrors}]}


def test_life_cycle(tmp_path):
    check_step(tmp_path, private(), MIRRORED, lambda root: root.write(HOSTS, ""))


def test_mirrors_keep_their_order_and_their_own_credentials(tmp_path):
    root = Root(tmp_path)
    shown = root.plan(private()).stdout + root.apply(private()).stdout + root.plan(MIRRORED).stdout
    hosts = tomli.loads((root / HOSTS).read_text())
    first, second = hosts["host"].values()
    assert next(iter(hosts["host"])) == "https://z.example.com/v2/hub" and first["override_path"]
    assert (root / first["ca"]).read_text() == authority.pem("partner")
    assert (root / second["ca"]).read_text() == authority.pem()
    assert second["header"] == {"Authorization": "Basic bWU6aHVudGVyMg=="}
    assert "header" not in first and "header" not in hosts
    assert (root / HOSTS).stat().st_mode & 0o777 == 0o600
    assert "hunter2" not in shown and "bWU6aHVudGVyMg" not in shown


def test_a_directory_that_containerd_prefers_is_reported(tmp_path):
    root, spec = Root(tmp_path), {"registries": [{"host": "a.example.com:5000"}]}
    assert "in place of" not in root.apply(spec).stdout
    root.write("/etc/containerd/certs.d/a.example.com_5000_/hosts.toml", "")
    assert "a.example.com_5000_ in place of this entry" in root.apply(spec).stdout


def test_a_runtimes_sandbox_mode_is_its_sandboxer_from_version_3():
    def config(plugin, key):
        runtimes = {"kata": {key: "shim", "options": {"sandbox_mode": 1, "sandboxer": 2}}}
        return {"plugins": {plugin: {"containerd": {"runtimes": runtimes}}}}

    old, new = config(CRI, "sandbox_mode"), config(containerd.RUNTIME, "sandboxer")
    assert containerd.for_version(old, 3) == (new, [])
    assert containerd.for_version(new, 2) == (old, [])


def test_version_4_has_the_plugin_names_of_version_3():
    assert [containerd.config_version({"version": n}) for n in (2, 3, 4)] == [2, 3, 3]


@pytest.mark.parametrize(
    ("config", "plugin"),
    [
        (f'version = 2\n[plugins."{CRI}"]\nsandbox_image = "pause" # ours\n', CRI),
        (f'version = 2\r\n  [plugins."{CRI}".registry]\r\n    config_path = ""\r\n', CRI),
        (
            f"version = 3\n[plugins.'{IMAGES}'.registry]\nconfig_path = '/a:/b'\n[other]\nx=1",
            IMAGES,
        ),
        ("version = 4\n", IMAGES),
        (f'version = 2\n[plugins."{CRI}".registry.configs.a.auth]\nusername = "me"\n', CRI),
        ('root = "/data"', "cri"),
    ],
)
def test_config_path_where_the_image_has_no_joiner(tmp_path, config, plugin):
    root = Root(tmp_path)
    root.write(CONFIG, config)
    root.apply(MIRRORED)
    wanted = tomli.loads(config)
    registry = wanted.setdefault("plugins", {}).setdefault(plugin, {}).setdefault("registry", {})
    registry["config_path"] = "/etc/containerd/certs.d"
    assert tomli.loads((root / CONFIG).read_text()) == wanted
    assert root.apply(MIRRORED).report["changed"] == 0
    root.apply({})
    assert (root / CONFIG).read_bytes() == config.encode()


@pytest.mark.parametrize(
    ("config", "message"),
    [
        (f'[plugins."{CRI}".registry.mirrors."docker.io"]\nendpoint = ["x"]', "registry.mirrors"),
        (f'[plugins."{CRI}".registry.configs."a:5000".tls]\nca_file = "/a"', "configs.*.tls"),
        (f'[plugins."{CRI}"]\nregistry = {{config_path = ""}}', "[header] of its own"),
    ],
)
def test_a_config_that_would_stop_containerd_is_left_alone(tmp_path, config, message):
    root = Root(tmp_path)
    root.write(CONFIG, "version = 2\n" + config)
    assert message in root.apply(MIRRORED, status=1).stderr
    assert (root / CONFIG).read_text() == "version = 2\n" + config


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"host": "https://docker.io"}, "without https://"),
        ({"host": ".."}, "a host such as"),
        ({"host": "a", "mirrors": ["https://me:hunter2@m"]}, "without credentials"),
        ({"host": "a", "mirrors": ["https://m", {"url": "https://m"}]}, "twice"),
        ({"host": "a", "password": "hunter2"}, "go together"),
        ({"host": "_default", "username": "me", "password": "hunter2"}, "every registry"),
    ],
)
def test_bad_input(tmp_path, entry, message):
    outcome = Root(tmp_path).apply({"registries": [entry]}, status=2)
    assert message in outcome.stderr and "hunter2" not in outcome.stderr
