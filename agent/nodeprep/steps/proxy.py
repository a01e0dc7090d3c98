"""One HTTP proxy for containerd, kubelet, the joiner, packages, login shells and downloads.

proxy:
  http: http://proxy.example.com:3128
  noProxy: [.corp.example.com]
"""

from __future__ import annotations

import re
from typing import Iterator

from nodeprep.config.errors import InputError
from nodeprep.config.fields import Choice, Entry, Key, ListOf, Record, Text
from nodeprep.engine.context import Context
from nodeprep.engine.step import Change, Phase, Step
from nodeprep.host.files import Files
from nodeprep.host.systemd import UNIT_DIRECTORY
from nodeprep.steps import no_proxy
from nodeprep.steps.managed import managed_file
from nodeprep.steps.sections import key_in_section

ENVIRONMENT_FILE = "/etc/nodeprep/proxy.env"
_PROFILE = "/etc/profile.d/nodeprep-proxy.sh"
_APT = "/etc/apt/apt.conf.d/95nodeprep-proxy"
_HEADING = "# Written by nodeprep, from its `proxy` setting.\n"
_UNRESERVED = b"abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._~"

_URL = Text(
    r"https?://(?:.*@)?(?:[A-Za-z0-9][A-Za-z0-9._-]*|\[[0-9A-Fa-f:]+\])(?::[0-9]{1,5})?/?",
    "a URL such as http://proxy.example.com:3128",
    secret=True,
)
_EXCEPTION = Text(
    r"[A-Za-z0-9*.:\[][A-Za-z0-9._:/\[\]-]*", "one host name, .domain, address or range"
)
KEY = Key(
    Record(
        {
            "http": Key(_URL, "The proxy's URL. It serves HTTPS too, unless `https` is given."),
            "https": Key(_URL, "The proxy for HTTPS. It serves HTTP too, unless `http` is given."),
            "username": Key(Text("[^:]+", "a name without ':'"), "The user, for both."),
            "password": Key(Text(secret=True), "The password as it is, with nothing escaped."),
            "noProxy": Key(
                ListOf(_EXCEPTION),
                "What to reach directly, beyond loopback, metadata, the VPC and the services.",
                default=[],
            ),
            "apiServer": Key(
                Choice("auto", "direct", "proxy"),
                "How to reach the API server. `auto` goes directly if its address is private.",
                default="auto",
            ),
        }
    ),
    "The HTTP proxy for all that the node itself fetches.",
)


class _Proxy:
    """Both URLs are made only of characters that mean nothing in the files that they go into."""

    def __init__(self, url: str, entry: Entry) -> None:
        scheme, _, rest = url.partition("://")
        inline, _, address = rest.rstrip("/").rpartition("@")
        if inline and entry["username"]:
            raise InputError("give the proxy's user in its URL or in `username`", entry.where)
        port = address.rpartition("]")[2].partition(":")[2]
        if port and not 0 < int(port) < 65536:
            raise InputError(f"the proxy's port must be from 1 to 65535, found {port}", entry.where)
        user, password = (_unescaped(part) for part in inline.partition(":")[::2])
        if entry["username"]:
            user, password = entry["username"].encode(), (entry["password"] or "").encode()
        credentials = f"{_escaped(user)}:{_escaped(password)}@" if user or password else ""
        self.public_url = f"{scheme}://{address}"
        self.url = f"{scheme}://{credentials}{address}"
        self.secrets = [password.decode(errors="replace"), _escaped(password)]


def _escaped(text: bytes) -> str:
    return "".join(chr(byte) if byte in _UNRESERVED else f"%{byte:02X}" for byte in text)


def _unescaped(text: str) -> bytes:
    """Text with a `%` that starts no escape was never escaped, and is taken as it is."""
    if "%" not in text or re.search("%(?![0-9A-Fa-f]{2})", text):
        return text.encode()
    first, *rest = text.split("%")
    return first.encode() + b"".join(bytes.fromhex(part[:2]) + part[2:].encode() for part in rest)


class ProxyStep(Step):
    phase = Phase.PROXY

    def __init__(self, entry: Entry) -> None:
        super().__init__("proxy:node", entry.where)
        if not entry["http"] and not entry["https"]:
            raise InputError("spec.proxy lacks 'http', the proxy's URL; add it", entry.where)
        if entry["password"] is not None and not entry["username"]:
            raise InputError("spec.proxy has a password but lacks 'username'; add it", entry.where)
        self._entry = entry
        self._http = _Proxy(entry["http"] or entry["https"], entry)
        self._https = _Proxy(entry["https"] or entry["http"], entry)
        self._private = "@" in self._http.url + self._https.url
        self.secrets = [*self._http.secrets, *self._https.secrets]

    def observe(self, context: Context) -> Iterator[Change]:
        entry, proxies = self._entry, [self._http.public_url, self._https.public_url]
        direct = no_proxy.complete(context, entry["noProxy"], entry["apiServer"], proxies)
        variables = _variables(self._http.url, self._https.url, direct)
        context.needs.environment.update(variables)
        yield from _for_services(context, variables)
        public = _variables(proxies[0], proxies[1], direct)
        yield from managed_file(context, _PROFILE, _profile(public))
        yield from self._for_packages(context, direct)

    def _for_packages(self, context: Context, direct: list[str]) -> Iterator[Change]:
        files = context.host.files
        if files.exists("/etc/apt"):
            settings = [
                ("http::Proxy", self._http.url),
                ("https::Proxy", self._https.url),
                # apt's file can name only whole hosts; for the rest it reads no_proxy.
                *(
                    (f"{scheme}::Proxy::{host}", "DIRECT")
                    for host in direct
                    for scheme in ("http", "https")
                    if host[0].isalnum() and ":" not in host and "/" not in host
                ),
            ]
            text = "".join(f'Acquire::{name} "{value}";\n' for name, value in settings)
            mode = 0o600 if self._private else 0o644
            yield from managed_file(context, _APT, _HEADING + text, mode=mode)
        # Where both exist, yum.conf is a link to dnf.conf.
        for path in filter(files.exists, ("/etc/dnf/dnf.conf", "/etc/yum.conf")):
            line = f"proxy={self._https.url}"
            yield from key_in_section(context, path, "main", line, private=self._private)
            break


def _variables(http: str, https: str, direct: list[str]) -> dict[str, str]:
    lower = {"http_proxy": http, "https_proxy": https, "no_proxy": ",".join(direct)}
    return {**lower, **{name.upper(): value for name, value in lower.items()}}


def _assignments(variables: dict[str, str], indent: str = "") -> str:
    """In the form that systemd and a shell read alike."""
    return "".join(f'{indent}{name}="{value}"\n' for name, value in variables.items())


def _for_services(context: Context, variables: dict[str, str]) -> Iterator[Change]:
    services = _services(context.host.files)
    # The pause image is pulled once, and restarting its unit would restart kubelet again.
    daemons = [name for name in services if name != "sandbox-image.service"]
    text = _HEADING + _assignments(variables)
    yield from managed_file(context, ENVIRONMENT_FILE, text, mode=0o600, restarts=daemons)
    # Not Environment=, whose values systemd shows to every user.
    text = f"{_HEADING}[Service]\nEnvironmentFile=-{ENVIRONMENT_FILE}\n"
    for name in services:
        path = f"{UNIT_DIRECTORY}/{name}.d/nodeprep-proxy.conf"
        yield from managed_file(context, path, text, restarts=[name] if name in daemons else [])


def _services(files: Files) -> list[str]:
    """Chosen by what the image came with, which no hand-off and no package changes midway."""
    services = ["containerd.service", "kubelet.service"]
    if files.exists("/etc/eks/bootstrap.sh") and not files.exists("/usr/bin/nodeadm"):
        services[1:1] = ["docker.service", "sandbox-image.service"]
    if files.exists("/snap/kubelet-eks"):
        services.append("snap.kubelet-eks.daemon.service")
    return services


def _profile(public: dict[str, str]) -> str:
    return (
        f"{_HEADING}# Only root can read the file, so others get the proxy without a password.\n"
        f"if [ -r {ENVIRONMENT_FILE} ]; then\n  . {ENVIRONMENT_FILE}\n"
        f"else\n{_assignments(public, '  ')}fi\nexport {' '.join(public)}\n"
    )


def steps(entry: Entry) -> list[Step]:
    return [ProxyStep(entry)]
