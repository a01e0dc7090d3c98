"""The cluster that nodes join: its names and CA, and on request a real API server."""

import atexit
import base64
import functools
import http.client
import json
import shutil
import socket
import ssl
import subprocess

from rigs import authority, cache
from rigs.container import images
from rigs.container.machine import FILES, Machine, wait_for

CLUSTER = "demo"
CIDR = "10.100.0.0/16"
ENDPOINT = "https://api.cluster.test"
OTHER_ENDPOINT = "https://other.cluster.test"  # a second name of the same API server


def pki():
    return authority.issue("cluster", "other")


def ca_pem(name="cluster"):
    """The cluster's CA, or with "other" a valid CA that signed nothing."""
    return (pki() / f"{name}.crt").read_text()


def ca(name="cluster"):
    return base64.b64encode(ca_pem(name).encode()).decode()


def binaries():
    parts = ("server", "node", "client")
    return cache.conda("kubernetes", *(f"kubernetes-{part}=1.34" for part in parts), "etcd") / "bin"


class ControlPlane:
    """etcd and kube-apiserver in a container of their own, reached through a socket file."""

    def __init__(self):
        self.machine = Machine(images.layers("plain"), [f"--bind-ro={binaries()}:/opt/kubernetes"])
        atexit.register(self.machine.destroy)
        self.folder = self.machine.share
        shutil.copytree(pki(), self.folder / "pki")
        shutil.copy(FILES / "control-plane.sh", self.folder)
        self.machine.start()
        subprocess.run(self.machine.command(["sh", "/rig/control-plane.sh"]), check=True)
        wait_for(self._ready, "the API server")

    def _ready(self):
        try:
            return self.request("GET", "/readyz")[0] == 200
        except (OSError, http.client.HTTPException):
            return False

    def request(self, method, path, body=None, content_type="application/json"):
        """(status, body) of a request as the cluster's administrator."""
        context = ssl.create_default_context(cadata=ca_pem())
        with socket.socket(socket.AF_UNIX) as plain:
            plain.settimeout(60)
            plain.connect(str(self.folder / "api.sock"))
            connection = http.client.HTTPConnection("api.cluster.test")
            connection.sock = context.wrap_socket(plain, server_hostname="api.cluster.test")
        try:
            headers = {"Authorization": "Bearer admin", "Content-Type": content_type}
            connection.request(method, path, body and json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def node(self, name):
        status, body = self.request("GET", f"/api/v1/nodes/{name}")
        return json.loads(body) if status == 200 else None

    def delete_nodes(self):
        status, body = self.request("DELETE", "/api/v1/nodes")
        assert status == 200, body


@functools.lru_cache(maxsize=None)
def control_plane():
    """This process's control plane. It serves one node at a time."""
    return ControlPlane()
