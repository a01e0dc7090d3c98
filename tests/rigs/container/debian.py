"""The Debian 12 root that every container image is a layer on."""

from rigs import cache

PACKAGES = """
apt apt-utils ca-certificates cloud-init containerd createrepo-c curl dbus dnf docker-registry
docker.io e2fsprogs git iproute2 iptables jq kmod openssl procps python3 python3-requests
python3-systemd python3-tenacity python3-tomli python3-tomli-w python3-venv python3-yaml rpm strace
sudo systemd systemd-sysv tinyproxy xfsprogs
"""


def root():
    packages = ",".join(PACKAGES.split())

    def build(folder):
        target = folder / "root"
        command = [
            "mmdebstrap",
            "--variant=minbase",
            f"--include={packages}",
            "--dpkgopt=force-unsafe-io",
            "--dpkgopt=path-exclude=/usr/share/doc/*",
            "--dpkgopt=path-exclude=/usr/share/locale/*",
            "bookworm",
            str(target),
        ]
        cache.download(command, clean=target)

    return cache.cached("container-root", packages, build) / "root"
