"""The EC2 metadata service (IMDSv2): never through a proxy, and never for longer than a limit."""

from __future__ import annotations

import re
import time
from typing import Mapping

from nodeprep.config.errors import StepError

# Long enough for the network to come up early in a boot, and for throttling to pass.
LIMIT_SECONDS = 30.0
_ENDPOINTS = {"ipv4": "http://169.254.169.254", "ipv6": "http://[fd00:ec2::254]"}
_ENDPOINT_VARIABLE = "AWS_EC2_METADATA_SERVICE_ENDPOINT"
_TOKEN_SECONDS = 21600
# User-data, the largest item, is at most 16 KB.
_LARGEST_ANSWER = 1024 * 1024


class _Transient(Exception):
    """A failure that another try may not meet."""


class Metadata:
    """Each item is asked for once, so that one run sees one value."""

    def __init__(self, environ: Mapping[str, str], seconds: float = LIMIT_SECONDS) -> None:
        self.enabled = environ.get("AWS_EC2_METADATA_DISABLED", "").strip().lower() != "true"
        self.seconds = seconds
        self._environ = environ
        self._token = ""
        self._answers: dict[str, bytes | None] = {}

    @property
    def endpoint(self) -> str:
        given = self._environ.get(_ENDPOINT_VARIABLE, "").strip()
        if given:
            if not re.fullmatch(r"https?://(\[[\da-fA-F:.]+\]|[\w.-]+)(:\d{1,5})?/*", given):
                raise StepError(f"{_ENDPOINT_VARIABLE} must have the form http://HOST[:PORT]")
            return given.rstrip("/")
        mode = self._environ.get(_ENDPOINT_VARIABLE + "_MODE", "").strip() or "IPv4"
        if mode.lower() not in _ENDPOINTS:
            raise StepError(f"{_ENDPOINT_VARIABLE}_MODE is {mode!r}; use IPv4 or IPv6")
        return _ENDPOINTS[mode.lower()]

    def get(self, path: str) -> str | None:
        """The item at a path under /latest/, or None if there is none."""
        answer = self._item(path)
        return None if answer is None else answer.decode(errors="replace")

    def user_data(self) -> bytes | None:
        return self._item("user-data")

    def _item(self, path: str) -> bytes | None:
        path = path.lstrip("/")
        if not self.enabled:
            raise StepError(
                f"can't read {path} from instance metadata, because AWS_EC2_METADATA_DISABLED "
                "is true; unset it, or use input that needs no metadata"
            )
        if ".." in path.split("/"):
            raise StepError(f"the metadata path {path!r} must not contain '..'")
        if path not in self._answers:
            self._answers[path] = self._with_retries(path)
        return self._answers[path]

    def _with_retries(self, path: str) -> bytes | None:
        import tenacity

        deadline = time.monotonic() + self.seconds
        longest_pause = self.seconds / 10
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            # Random, so that the callers on one throttled instance don't return together.
            wait=tenacity.wait_random_exponential(multiplier=0.05, max=longest_pause),
            # Early enough for the last try to begin, and end, within the limit.
            stop=tenacity.stop_after_delay(self.seconds - 2 * longest_pause),
            reraise=True,
        )
        try:
            return retrying(self._try, path, deadline)
        except _Transient as failure:
            raise StepError(
                f"can't read {path} from the metadata service at {self.endpoint} within "
                f"{self.seconds:g} seconds: {failure}"
            ) from None

    def _try(self, path: str, deadline: float) -> bytes | None:
        from urllib.parse import quote

        if not self._token:
            lifetime = {"X-aws-ec2-metadata-token-ttl-seconds": str(_TOKEN_SECONDS)}
            status, token = self._send("PUT", "api/token", lifetime, deadline)
            self._check(status, "a token")
            if not re.fullmatch(rb"[!-~]+", token.strip()):
                raise StepError(f"{self.endpoint} gave no token; is it a metadata service?")
            self._token = token.strip().decode()
        headers = {"X-aws-ec2-metadata-token": self._token}
        status, body = self._send("GET", quote(path, safe="/:@=+,"), headers, deadline)
        if status == 404:
            return None
        if status == 401:
            self._token = ""
        self._check(status, path)
        return body

    def _check(self, status: int, what: str) -> None:
        if status == 401:
            raise _Transient("it doesn't accept its own tokens (status 401)")
        if status in (429, 503):
            raise _Transient(f"it is throttling (status {status}); find what else is polling it")
        if status >= 500:
            raise _Transient(f"it is failing (status {status}); try again later")
        if status != 200:
            advice = "set HttpEndpoint to enabled in the instance's metadata options"
            raise StepError(
                f"the metadata service at {self.endpoint} refused {what} (status {status}); "
                + (advice if status == 403 else "check that this address is an IMDSv2 service")
            )

    def _send(
        self, method: str, path: str, headers: dict[str, str], deadline: float
    ) -> tuple[int, bytes]:
        import queue
        import threading

        url = f"{self.endpoint}/latest/{path}"
        seconds = max(min(self.seconds / 3, deadline - time.monotonic()), 0.01)
        outcomes: queue.SimpleQueue[tuple[int, bytes] | Exception] = queue.SimpleQueue()

        def work() -> None:
            try:
                outcomes.put(_exchange(method, url, headers, 2 * seconds))
            except Exception as error:
                outcomes.put(error)

        # requests limits each read, not their sum: an answer that trickles would never time out.
        threading.Thread(target=work, daemon=True).start()
        try:
            outcome = outcomes.get(timeout=seconds)
        except queue.Empty:
            raise _Transient(
                "it doesn't answer in time; from a container, raise HttpPutResponseHopLimit to 2"
            ) from None
        if isinstance(outcome, Exception):
            raise outcome
        return outcome


def _exchange(method: str, url: str, headers: dict[str, str], seconds: float) -> tuple[int, bytes]:
    import requests

    try:
        with requests.Session() as session:
            # Neither proxy variables nor ~/.netrc.
            session.trust_env = False
            with session.request(
                method, url, headers=headers, timeout=seconds, allow_redirects=False, stream=True
            ) as response:
                body = b""
                for chunk in response.iter_content(64 * 1024):
                    body += chunk
                    if len(body) > _LARGEST_ANSWER:
                        raise StepError(f"{url} is larger than 1 MiB, which no metadata item is")
                # Before version 2, urllib3 takes an answer that was cut short as whole.
                if getattr(response.raw, "length_remaining", 0):
                    raise _Transient("its answer was cut short")
                return response.status_code, body
    except requests.RequestException as error:
        reason = re.search(r"\[Errno -?\d+\] ([\w ]+)", str(error))
        raise _Transient(
            f"{reason.group(1).lower() if reason else 'the connection failed'}; check that this "
            "is an EC2 instance with metadata turned on, or set AWS_EC2_METADATA_DISABLED=true"
        ) from None
