"""Reaches an API server one stage at a time, so that a failure has a place. It only reads."""

from __future__ import annotations

import base64
import http.client
import socket
import ssl
from typing import Mapping, NamedTuple
from urllib.parse import SplitResult, unquote

Connection = socket.socket

_LARGEST_ANSWER = 4 * 1024 * 1024


class Answer(NamedTuple):
    status: int
    date: str
    body: bytes


class TunnelRefused(OSError):
    def __init__(self, status: int) -> None:
        super().__init__(f"it answers with status {status}")
        self.status = status


def reason(error: OSError) -> str:
    return "no answer" if isinstance(error, socket.timeout) else error.strerror or str(error)


def port_of(url: SplitResult) -> int:
    return url.port or (443 if url.scheme == "https" else 80)


def connect(url: SplitResult, seconds: float) -> socket.socket:
    """The addresses of a name share the time, so that dead ones can't use it up."""
    addresses = socket.getaddrinfo(url.hostname, port_of(url), type=socket.SOCK_STREAM)
    failure = OSError("it has no address")
    for *_, address in addresses:
        try:
            place = (str(address[0]), port_of(url))
            connection = socket.create_connection(place, seconds / len(addresses))
        except OSError as error:
            failure = error
        else:
            connection.settimeout(seconds)
            return connection
    raise failure


def tunnel(proxy: SplitResult, server: SplitResult, seconds: float) -> socket.socket:
    host = server.hostname or ""
    target = f"[{host}]:{port_of(server)}" if ":" in host else f"{host}:{port_of(server)}"
    lines = [f"CONNECT {target} HTTP/1.1", f"Host: {target}"]
    if proxy.username:
        pair = unquote(f"{proxy.username}:{proxy.password or ''}").encode()
        lines.append(f"Proxy-Authorization: Basic {base64.b64encode(pair).decode()}")
    connection = connect(proxy, seconds)
    try:
        connection.sendall("\r\n".join([*lines, "", ""]).encode())
        with http.client.HTTPResponse(connection, method="CONNECT") as response:
            response.begin()
        if response.status != 200:
            raise TunnelRefused(response.status)
    except (OSError, http.client.HTTPException) as error:
        connection.close()
        raise error if isinstance(error, OSError) else OSError("it doesn't speak HTTP") from None
    return connection


def trusting(authority: str, client: tuple[str, str] | None = None) -> ssl.SSLContext:
    """Trusts this PEM text and nothing else. `client` is the paths of a certificate and key."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.load_verify_locations(cadata=authority)
    if client:
        context.load_cert_chain(*client, password="")
    return context


def get(
    connection: socket.socket,
    context: ssl.SSLContext,
    server: SplitResult,
    path: str,
    headers: Mapping[str, str],
) -> Answer:
    """Uses the connection up."""
    client = http.client.HTTPConnection(server.hostname or "", port_of(server))
    try:
        with connection:
            client.sock = context.wrap_socket(connection, server_hostname=server.hostname)
        client.request("GET", server.path.rstrip("/") + path, headers=dict(headers))
        response = client.getresponse()
        return Answer(
            response.status, response.getheader("Date", ""), response.read(_LARGEST_ANSWER)
        )
    except http.client.HTTPException:
        raise OSError("it doesn't speak HTTP") from None
    finally:
        client.close()
