"""Certificate authorities for the system's trust store.

certificates:
  - {name: corp-root, pem: "-----BEGIN CERTIFICATE-----..."}
  - {name: corp-issuing, url: "https://pki.example.com/issuing.pem", sha256: 9f86d0...}
"""

from __future__ import annotations

from functools import partial
from typing import Generator, Iterator

from nodeprep.config.errors import InputError, StepError
from nodeprep.config.fields import Entry, Key, ListOf, Record, Text
from nodeprep.engine.context import Context
from nodeprep.engine.ownership import Claim
from nodeprep.engine.records import digest
from nodeprep.engine.step import Change, Phase, Skipped, Step
from nodeprep.host.systemd import UNIT_DIRECTORY
from nodeprep.host.trust import system_store
from nodeprep.steps import pem
from nodeprep.steps.managed import managed_file

KEY = Key(
    ListOf(
        Record(
            {
                "name": Key(
                    Text(r"[A-Za-z0-9][A-Za-z0-9._-]{0,99}", "letters, digits, '.', '_' and '-'"),
                    "A name for the report and the file.",
                    required=True,
                ),
                "pem": Key(pem.Certificates(), "One or more certificates, as PEM text."),
                "url": Key(
                    Text(r"https?://[^ /]+(?:/[^ ]*)?", "an http or https URL", secret=True),
                    "Where to get them instead, as PEM or DER.",
                ),
                "sha256": Key(
                    Text(r"[0-9a-fA-F]{64}", "64 hexadecimal digits"),
                    "The checksum of what `url` gives.",
                ),
            }
        )
    ),
    "Certificate authorities that the whole node trusts.",
)
# These read the system's trust once, when they start.
_DAEMONS = ("containerd.service", "docker.service")
_DOWNLOADS = "/var/cache/nodeprep/certificates"
_LARGEST_DOWNLOAD = 1024 * 1024
_UNDER_WAY = ("trust", "refreshing")


class _Trust:
    """What the certificates of one run share, so that the store is refreshed once for all."""

    def __init__(self) -> None:
        # Each certificate that the bundle lacked when the run came to them, and its entry's name.
        self.untrusted: dict[str, str] = {}
        # Whether a plan has met certificates that it would have to download to know.
        self.unseen = False
        self._bundle: bytes | None = None

    def want(self, context: Context, certificates: list[str], name: str) -> None:
        if self._bundle is None:
            self._bundle = _bundle(context)
        for certificate in certificates:
            if certificate.encode() not in self._bundle:
                self.untrusted[certificate] = name

    def is_stale(self, context: Context) -> bool:
        return bool(self.untrusted) or self.unseen or _was_cut_off(context)

    def refresh(self, context: Context) -> None:
        """Does nothing if a refresh earlier in the run has done the work."""
        if self._lacking(context) or _was_cut_off(context):
            _refresh(context, rebuild=_was_cut_off(context))
        for name in self._lacking(context):
            raise StepError(
                f"the trust store did not take a certificate of {name}; "
                "give the certificate of the authority, not that of a server"
            )

    def _lacking(self, context: Context) -> list[str]:
        bundle = _bundle(context)
        return [name for each, name in self.untrusted.items() if each.encode() not in bundle]


def _bundle(context: Context) -> bytes:
    return system_store(context.host.files).read_bundle(context.host.files)


def _was_cut_off(context: Context) -> bool:
    section, key = _UNDER_WAY
    return key in context.ledger.section(section)


def _refresh(context: Context, *, rebuild: bool) -> None:
    # The bundle is what a run looks at, and the tool has more to write after that.
    context.ledger.set(*_UNDER_WAY, True)
    system_store(context.host.files).refresh(context.host.processes, rebuild=rebuild)
    context.ledger.set(*_UNDER_WAY, None)


class CertificateStep(Step):
    phase = Phase.CERTIFICATES
    trust: _Trust

    def __init__(self, entry: Entry) -> None:
        super().__init__(f"certificate:{entry['name']}", entry.where)
        self.entry = entry
        if (entry["pem"] is None) == (entry["url"] is None):
            raise InputError(f"{self.id} must have one of `pem` and `url`", entry.where)
        if (entry["url"] is None) != (entry["sha256"] is None):
            raise InputError(f"in {self.id}, `url` and `sha256` go together", entry.where)

    def observe(self, context: Context) -> Iterator[Change]:
        certificates = self.entry["pem"] or (yield from self._from_url(context))
        self.trust.want(context, certificates, self.entry["name"])
        anchors = system_store(context.host.files).anchors
        # One file each, since Debian links no hash to a file of several.
        for certificate in certificates:
            fingerprint = digest(certificate.encode())[:12]
            path = f"{anchors}/nodeprep-{self.entry['name']}-{fingerprint}.crt"
            # Claimed before the file, so that it is undone after the file has gone.
            context.owned.record(f"trust in {path}", {"undo": "certificates", "pem": certificate})
            yield from managed_file(context, path, certificate)

    def _from_url(self, context: Context) -> Generator[Change, None, list[str]]:
        """The download is kept, so that neither a replay nor a repair needs the network."""
        checksum = self.entry["sha256"].lower()
        path = f"{_DOWNLOADS}/{self.entry['name']}-{checksum[:12]}"
        content = context.host.files.read(path)
        if content is None or digest(content) != checksum:
            if context.planning:
                self.trust.unseen = True
                yield Change("download it", lambda: None)
                raise Skipped("what it holds is not known until then")
            content = self._download(context)
        try:
            certificates = pem.certificates_in_file(content)
        except ValueError as problem:
            raise StepError(f"what its URL gives {problem}") from None
        yield from managed_file(context, path, content)
        return certificates

    def _download(self, context: Context) -> bytes:
        from nodeprep.host.downloads import download

        url = self.entry["url"]
        if context.host.live and self.trust.untrusted and url.startswith("https:"):
            # The server, or a proxy that opens TLS, may be signed by one of those before.
            context.restarts.owe(_DAEMONS)
            self.trust.refresh(context)
        return download(
            context.host,
            url,
            self.entry["sha256"],
            environment=context.needs.environment,
            limit=_LARGEST_DOWNLOAD,
            progress=context.progress,
        )


class TrustStep(Step):
    """Brings the bundle that programs read up to date with the certificates before it."""

    phase = Phase.CERTIFICATES
    needs_running_system = True

    def __init__(self, trust: _Trust) -> None:
        super().__init__("trust:system")
        self._trust = trust

    def observe(self, context: Context) -> Iterator[Change]:
        files = context.host.files
        store = system_store(files)
        if self._trust.is_stale(context):
            refresh = partial(self._trust.refresh, context)
            yield Change(f"run {store.command}", refresh, restarts=_DAEMONS)
        # The AWS CLI has roots of its own. The joiner runs it, and on AL2 so does the pause pull.
        context.needs.environment["AWS_CA_BUNDLE"] = store.bundle
        if files.exists("/etc/eks/bootstrap.sh") and not files.exists("/usr/bin/nodeadm"):
            path = f"{UNIT_DIRECTORY}/sandbox-image.service.d/nodeprep-trust.conf"
            text = f"[Service]\nEnvironment=AWS_CA_BUNDLE={store.bundle}\n"
            yield from managed_file(context, path, text)


def steps(entries: list[Entry]) -> list[Step]:
    return [CertificateStep(entry) for entry in entries]


def combine(chosen: list[CertificateStep]) -> list[Step]:
    trust = _Trust()
    for step in chosen:
        step.trust = trust
    inline_first = sorted(chosen, key=lambda step: step.entry["url"] is not None)
    return [*inline_first, TrustStep(trust)] if chosen else []


def undo(context: Context, claim: Claim) -> Iterator[Change]:
    """Follows the removal of the certificate's file."""
    if claim["pem"].encode() not in _bundle(context) and not _was_cut_off(context):
        return
    command = system_store(context.host.files).command
    if sum(each == claim for each in context.owned.all_claims()) > 1:
        return  # another entry has the same certificate
    if context.host.live:
        refresh = partial(_refresh, context, rebuild=True)
        yield Change(f"run {command}", refresh, restarts=_DAEMONS)
    else:
        context.note(f"the tree's bundle holds the certificate until {command} runs in it")
