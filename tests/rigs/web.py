"""A web server on loopback whose answers a test scripts."""

import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rigs import authority


class Web:
    """Gives each of `answers`, as (status, headers, body), and after those serves `pages`."""

    def __init__(self, pages, *, tls=False):
        self.pages = pages
        self.answers = []
        self.requests = []
        self.silent = False
        self.stopped = threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._server.web = self
        self._server.handle_error = lambda *_: None  # a client may hang up
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(*(authority.folder() / f"server.{x}" for x in ("crt", "key")))
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.stopped.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        web = self.server.web
        web.requests.append((self.path, self.headers))
        if web.silent:
            web.stopped.wait()
        page = (200, {}, web.pages[self.path]) if self.path in web.pages else (404, {}, b"")
        status, headers, body = web.answers.pop(0) if web.answers else page
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
