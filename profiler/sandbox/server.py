"""An HTTP server on the loopback address that passes every request to one handler."""

import socketserver
import sys
import threading
from collections.abc import Callable
from http.server import BaseHTTPRequestHandler
from typing import Any
from urllib.parse import urlsplit

from profiler.sandbox.api import Response

LOOPBACK_HOSTS = ("127.0.0.1", "localhost")
MAX_BODY_BYTES = 512 * 1024 * 1024

# Takes the method, target, body and If-Match header. None closes the connection without a response.
type RequestHandler = Callable[[str, str, bytes, str | None], Response | None]


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True
    daemon_threads = True
    block_on_close = False
    request_queue_size = 256

    def __init__(self, port: int, handler: RequestHandler) -> None:
        super().__init__((LOOPBACK_HOSTS[0], port), _Handler)
        self.handler = handler
        self.url = f"http://{LOOPBACK_HOSTS[0]}:{self.server_address[1]}"
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1
    server: Server

    def _handle_request(self) -> None:
        content_length = int(self.headers.get("Content-Length", 0))
        # A web page can reach a loopback port too. Its requests have an Origin or a foreign Host
        # header.
        host = urlsplit("//" + self.headers.get("Host", "")).hostname
        if host not in LOOPBACK_HOSTS or "Origin" in self.headers:
            return self.send_error(
                403, "The sandbox rejects requests with an Origin or a non-loopback Host"
            )
        if content_length > MAX_BODY_BYTES:
            return self.send_error(413)
        body, if_match = self.rfile.read(content_length), self.headers.get("If-Match")
        response = self.server.handler(self.command, self.path, body, if_match)
        if response is None:
            self.close_connection = True
            return None
        self.send_response_only(response.status)
        headers = {"Content-Type": "application/json", "Content-Length": str(len(response.content))}
        for name, value in (headers | response.headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(response.content)
        return None

    do_GET = do_POST = do_PATCH = do_DELETE = _handle_request  # noqa: N815

    def log_message(self, format: str, *args: Any) -> None:
        pass
