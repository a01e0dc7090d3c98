"""A loopback stand-in for the EC2 metadata service (IMDSv2), with faults to switch on."""

import json
import secrets
import socket
import socketserver
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler

INSTANCE_ID = "i-0a1b2c3d4e5f60001"
REGION = "us-west-2"
NODE_NAME = "ip-10-0-0-10.us-west-2.compute.internal"
MAC = "02:00:00:00:00:10"
LONGEST_TOKEN_SECONDS = 21600


class Imds:
    """The service's content and faults. Change any attribute at any time.

    `values` is keyed by the path under meta-data/, and `tags` by the tag's name.
    """

    def __init__(self, user_data=None):
        self.user_data = user_data
        self.values = {
            "ami-id": "ami-0a1b2c3d4e5f60001",
            "instance-id": INSTANCE_ID,
            "instance-life-cycle": "on-demand",
            "instance-type": "m5.large",
            "hostname": NODE_NAME,
            "local-hostname": NODE_NAME,
            "local-ipv4": "10.0.0.10",
            "mac": MAC,
            f"network/interfaces/macs/{MAC}/ipv6s": "2001:db8::10",
            f"network/interfaces/macs/{MAC}/vpc-ipv4-cidr-block": "10.0.0.0/16",
            f"network/interfaces/macs/{MAC}/vpc-ipv4-cidr-blocks": "10.0.0.0/16",
            "placement/availability-zone": REGION + "a",
            "placement/availability-zone-id": "usw2-az1",
            "placement/region": REGION,
            "services/domain": "amazonaws.com",
            "services/partition": "aws",
        }
        self.tags = {}
        self.requests = []  # (method, path) of each request
        self.failures = []  # statuses for the next requests, one each
        self.status = None  # a status for every request: 403 refuses, 429 throttles
        self.delay = 0  # seconds before each answer
        self.trickle = 0  # seconds between the bytes of each body
        self.extra = {}  # path -> function(body) -> (status, body), for POST
        self.url = None
        self._tokens = {}
        self._server = None
        self.stopped = threading.Event()

    def expire_tokens(self):
        self._tokens.clear()

    @property
    def environ(self):
        return {"AWS_EC2_METADATA_SERVICE_ENDPOINT": self.url}

    def start(self, address="127.0.0.1"):
        """Serves on a free port of a loopback address, or on a socket at that path."""
        on_path = address.startswith("/")
        internet = socket.AF_INET6 if ":" in address else socket.AF_INET
        family = socket.AF_UNIX if on_path else internet
        self._server = _Server(family, address if on_path else (address, 0), self)
        if not on_path:
            host = f"[{address}]" if family == socket.AF_INET6 else address
            self.url = f"http://{host}:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve, daemon=True).start()
        return self

    def stop(self):
        if self._server and not self.stopped.is_set():
            self.stopped.set()
            self._server.socket.shutdown(socket.SHUT_RDWR)
            self._server.server_close()

    def __enter__(self):
        return self if self._server else self.start()

    def __exit__(self, *_):
        self.stop()

    def answer(self, method, path, headers, body):
        if method == "POST" and path in self.extra:
            return self.extra[path](body)
        self.requests.append((method, path))
        self.stopped.wait(self.delay)
        status = self.failures.pop(0) if self.failures else self.status
        if status:
            return status, ""
        if method == "PUT":
            return self._new_token(path, headers)
        if self._tokens.get(headers.get("X-aws-ec2-metadata-token"), 0) < time.monotonic():
            return 401, ""
        value = self._look_up(path.lstrip("/").partition("/")[2])
        return (404, "") if value is None else (200, value)

    def _new_token(self, path, headers):
        if path != "/latest/api/token" or "X-Forwarded-For" in headers:
            return 403, ""
        seconds = headers.get("X-aws-ec2-metadata-token-ttl-seconds", "")
        if not seconds.isdigit() or not 0 < int(seconds) <= LONGEST_TOKEN_SECONDS:
            return 400, ""
        token = secrets.token_urlsafe()
        self._tokens[token] = time.monotonic() + int(seconds)
        return 200, token

    def _look_up(self, path):
        if path == "user-data":
            return self.user_data
        items = {f"meta-data/{key}": value for key, value in self.values.items()}
        items.update((f"meta-data/tags/instance/{key}", value) for key, value in self.tags.items())
        items["dynamic/instance-identity/document"] = json.dumps(
            {
                "accountId": "111122223333",
                "availabilityZone": self.values.get("placement/availability-zone"),
                "instanceId": self.values.get("instance-id"),
                "instanceType": self.values.get("instance-type"),
                "privateIp": self.values.get("local-ipv4"),
                "region": self.values.get("placement/region"),
            }
        )
        if path in items:
            return items[path]
        folder = path.rstrip("/") + "/"
        below = [key[len(folder) :].partition("/") for key in items if key.startswith(folder)]
        return "\n".join(sorted({name + slash for name, slash, _ in below})) or None


class _Server(socketserver.ThreadingTCPServer):
    daemon_threads = True
    block_on_close = False
    request_queue_size = 128

    def __init__(self, family, address, imds):
        self.address_family = family
        self.imds = imds
        super().__init__(address, _Handler)

    def serve(self):
        while True:
            try:
                self.process_request(*self.get_request())
            except OSError:
                return

    def handle_error(self, request, client_address):
        # A client that gave up waiting is what the faults are for.
        if not isinstance(sys.exc_info()[1], ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        imds = self.server.imds
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        status, body = imds.answer(self.command, self.path, self.headers, sent)
        body = body.encode() if isinstance(body, str) else body
        head = f"HTTP/1.1 {status} -\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        if not imds.trickle:
            self.wfile.write(head.encode() + body)
            return
        self.wfile.write(head.encode())
        for byte in body:
            imds.stopped.wait(imds.trickle)
            self.wfile.write(bytes([byte]))

    do_PUT = do_POST = do_GET
