"""The system's store of trusted certificate authorities."""

from __future__ import annotations

from nodeprep.config.errors import StepError
from nodeprep.host.files import Files
from nodeprep.host.processes import Processes


class TrustStore:
    """`refresh` makes `bundle`, which programs read, from the system's own and the `anchors`."""

    def __init__(self, anchors: str, bundle: str, command: str, rebuild_option: str) -> None:
        self.anchors = anchors
        self.bundle = bundle
        self.command = command
        self._rebuild_option = rebuild_option

    def read_bundle(self, files: Files) -> bytes:
        return files.read(self.bundle) or b""

    def refresh(self, processes: Processes, *, rebuild: bool) -> None:
        """`rebuild` also clears away what an anchor that has gone left behind."""
        if not processes.which(self.command):
            raise StepError(f"{self.command} is missing; add ca-certificates to the image")
        processes.run([self.command, *([self._rebuild_option] if rebuild else [])])


AMAZON_LINUX = TrustStore(
    "/etc/pki/ca-trust/source/anchors",
    "/etc/pki/tls/certs/ca-bundle.crt",
    "update-ca-trust",
    "extract",
)
DEBIAN = TrustStore(
    "/usr/local/share/ca-certificates",
    "/etc/ssl/certs/ca-certificates.crt",
    "update-ca-certificates",
    "--fresh",
)


def system_store(files: Files) -> TrustStore:
    is_debian = files.exists("/etc/debian_version") or files.exists("/etc/ca-certificates.conf")
    return DEBIAN if is_debian else AMAZON_LINUX
