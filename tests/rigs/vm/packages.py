"""The guest's Debian 12 root, kept apart from the image so that a rig change downloads nothing."""

from rigs import cache

PACKAGES = """
    systemd systemd-sysv udev dbus kmod busybox-static linux-image-amd64 util-linux fdisk procps
    mdadm lvm2 xfsprogs e2fsprogs attr strace containerd
    python3 python3-yaml python3-requests python3-tenacity python3-tomli python3-tomli-w
"""
UNUSED = [
    "/usr/share/doc/*",
    "/usr/share/man/*",
    "/usr/share/locale/*",
    "/lib/modules/*/kernel/sound/*",
    *(f"/lib/modules/*/kernel/drivers/{kind}/*" for kind in ("gpu", "net", "media", "infiniband")),
]


def debian_root():
    options = [
        "--variant=apt",
        "--dpkgopt=force-unsafe-io",
        *(f"--dpkgopt=path-exclude={pattern}" for pattern in UNUSED),
        # The rig makes its own initramfs, and Debian's takes a minute to build.
        '--setup-hook=mkdir -p "$1/etc/kernel/postinst.d"',
        '--essential-hook=chroot "$1" dpkg-divert --quiet --no-rename /usr/sbin/update-initramfs',
        '--essential-hook=ln -s /bin/true "$1/usr/sbin/update-initramfs"',
        "--include=" + ",".join(PACKAGES.split()),
    ]

    def build(folder):
        root = folder / "root"
        cache.download(["mmdebstrap", *options, "bookworm", str(root)], clean=root)

    return cache.cached("vm-root", " ".join(options), build) / "root"
