"""Fetches a URL: checked, bounded, retried, and with the node's proxy and trust.

Importing this module costs more than a whole replay, so do it where a download is certain.
"""

from __future__ import annotations

import base64
import hashlib
import io
import ipaddress
import os
import re
import ssl
import time
from typing import Any, Callable, Mapping
from urllib.parse import unquote_to_bytes, urljoin, urlsplit

import requests
import tenacity
import urllib3

from nodeprep.config.errors import StepError
from nodeprep.host.files import Files
from nodeprep.host.machine import Host
from nodeprep.host.trust import system_store
from nodeprep.version import VERSION

MAX_BYTES = 512 * 1024 * 1024  # a download is held in memory until its checksum is known
TRIES = 5
FIRST_PAUSE_SECONDS = 1.0
CONNECT_SECONDS = 10.0
SILENCE_SECONDS = 30.0
TRY_SECONDS = 900.0
_MAX_REDIRECTS = 10
_PASSING_STATUSES = (408, 425, 429, 500, 502, 503, 504)


class _Passing(StepError):
    """A failure that another try may not meet."""


def download(
    host: Host,
    url: str,
    sha256: str,
    *,
    environment: Mapping[str, str],
    limit: int = MAX_BYTES,
    progress: Callable[[str], None] = lambda _: None,
) -> bytes:
    """The content at `url`, which has this checksum. Anything else is a StepError.

    `environment` is `context.needs.environment`. Its proxy replaces that of the caller.
    """
    variables = environment if "no_proxy" in environment else host.environ

    def announce(state: tenacity.RetryCallState) -> None:
        progress(f"{shown(url)}: {state.outcome and state.outcome.exception()}; trying again")

    retrying = tenacity.Retrying(
        retry=tenacity.retry_if_exception_type(_Passing),
        stop=tenacity.stop_after_attempt(TRIES),
        wait=tenacity.wait_exponential(multiplier=FIRST_PAUSE_SECONDS),
        before_sleep=announce,
        reraise=True,
    )
    try:
        content = retrying(_fetch, url, variables, _trusted(host), limit)
    except StepError as error:
        tries = f" in {TRIES} tries" if isinstance(error, _Passing) else ""
        raise StepError(f"can't download {shown(url)}{tries}: {error}") from None
    found = hashlib.sha256(content).hexdigest()
    if found != sha256.lower():
        raise StepError(
            f"{shown(url)} has the sha256 {found}, not {sha256}; check the URL and the checksum"
        )
    return content


def shown(url: str) -> str:
    """The URL without its credentials or its query, which in a signed URL is a secret."""
    return re.split(r"[?#]", re.sub(r"^(\w+://)?[^/]*@", r"\1", url))[0]


def proxy_for(url: str, variables: Mapping[str, str]) -> str | None:
    """The proxy that Go programs such as containerd would choose, loopback aside."""

    def variable(name: str) -> str:
        return variables.get(name) or variables.get(name.upper()) or ""

    parts = urlsplit(url)
    port = parts.port or (443 if parts.scheme == "https" else 80)
    exceptions = variable("no_proxy").lower().replace(",", " ").split()
    if any(_matches(parts.hostname or "", port, entry) for entry in exceptions):
        return None
    return variable(f"{parts.scheme}_proxy") or None


def _matches(name: str, port: int, entry: str) -> bool:
    try:
        return ipaddress.ip_address(name) in ipaddress.ip_network(entry, strict=False)
    except ValueError:
        domain = re.sub(f":{port}$", "", entry).strip("[]").lstrip("*")
    suffix = "." + domain.lstrip(".")
    return entry == "*" or name == domain or name.endswith(suffix)


def _trusted(host: Host) -> str:
    """The bundle of the system that runs nodeprep, also when it works on a tree."""
    bundle = system_store(Files("/", host.mutations)).bundle
    if host.environ.get("SSL_CERT_FILE") or os.path.exists(bundle):
        return host.environ.get("SSL_CERT_FILE") or bundle
    return ssl.get_default_verify_paths().cafile or bundle


class _Adapter(requests.adapters.HTTPAdapter):
    """Used without a session, which would read .netrc and the whole body of a redirect."""

    def proxy_headers(self, proxy: str) -> dict[str, str]:
        # requests would encode the password as Latin-1, unlike curl and Go.
        credentials = unquote_to_bytes(urlsplit(proxy).netloc.rpartition("@")[0])
        header = {"Proxy-Authorization": "Basic " + base64.b64encode(credentials).decode()}
        return header if credentials else {}


def _fetch(url: str, variables: Mapping[str, str], bundle: str, limit: int) -> bytes:
    adapter = _Adapter()
    headers = {"User-Agent": f"nodeprep/{VERSION}", "Accept-Encoding": "identity"}
    proxy = None
    try:
        for _ in range(_MAX_REDIRECTS + 1):
            if urlsplit(url).scheme not in ("http", "https"):
                raise StepError("it leads to a URL that is neither http nor https")
            proxy = proxy_for(url, variables)
            with adapter.send(
                requests.Request("GET", url, headers).prepare(),
                stream=True,
                timeout=(CONNECT_SECONDS, SILENCE_SECONDS),
                verify=bundle,
                proxies={"all": proxy} if proxy else {},
            ) as response:
                if not response.is_redirect:
                    return _body(response, limit)
                url = urljoin(url, response.headers["Location"])
        raise StepError(f"it redirects more than {_MAX_REDIRECTS} times")
    except ValueError:
        raise StepError("its URL, or that of a redirect or the proxy, is malformed") from None
    except (OSError, urllib3.exceptions.HTTPError) as error:
        raise _explained(error, proxy) from None
    finally:
        adapter.close()


def _body(response: Any, limit: int) -> bytes:
    if response.status_code != 200:
        kind = _Passing if response.status_code in _PASSING_STATUSES else StepError
        raise kind(f"the answer was {response.status_code} {response.reason}")
    too_large = StepError(f"it is larger than the limit of {limit} bytes")
    announced = response.headers.get("Content-Length", "")
    if announced.isdigit() and int(announced) > limit:
        raise too_large
    content = io.BytesIO()
    deadline = time.monotonic() + TRY_SECONDS
    # Undecoded, so that the checksum is the one that `curl URL | sha256sum` gives.
    for chunk in response.raw.stream(64 * 1024, decode_content=False):
        content.write(chunk)
        if content.tell() > limit:
            raise too_large
        if time.monotonic() > deadline:
            raise StepError(f"it was still arriving after {TRY_SECONDS:g} seconds")
    if announced.isdigit() and content.tell() < int(announced):
        raise _Passing("the connection ended early")
    return content.getvalue()


def _explained(error: BaseException, proxy: str | None) -> StepError:
    """Only the innermost cause is quoted: the outer ones repeat the URL's query."""
    through = f" (through the proxy {shown(proxy)})" if proxy else ""
    refused = _certificate_error(error)
    if refused:
        return StepError(
            f"its certificate is not trusted{through}: {refused.verify_message}; "
            "if a private CA signed it, add that under `certificates`"
        )
    cause = _causes(error)[-1]
    reason = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
    lasting = re.search(r"Tunnel connection failed: 40[137]|CA certificate bundle", reason)
    return (StepError if lasting else _Passing)(reason + through)


def _certificate_error(error: BaseException) -> ssl.SSLCertVerificationError | None:
    found = (each for each in _causes(error) if isinstance(each, ssl.SSLCertVerificationError))
    return next(found, None)


def _causes(error: BaseException) -> list[BaseException]:
    nested = [getattr(error, "reason", None), error.__cause__, *error.args, error.__context__]
    inner = next((each for each in nested if isinstance(each, BaseException)), None)
    return [error, *(_causes(inner) if inner else [])]
