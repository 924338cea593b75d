"""A loopback proxy in front of an S3 server, which records every request and can make any of them fail."""

import http.client
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote

from tests.support.loopback import HOST, s3_server

Reply = tuple[int, bytes]


def refusal(status: int, code: str) -> Reply:
    return status, f"<Error><Code>{code}</Code><Message>The server said {code}.</Message></Error>".encode()


@dataclass(frozen=True)
class Request:
    user: str
    method: str
    path: str


@dataclass(frozen=True)
class Instead:
    """What the client gets in place of the server's reply. With no `reply`, the connection breaks half-way."""

    reply: Reply | None = None
    reaches_the_server: bool = False


class S3Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, server_port: int, one_at_a_time: bool) -> None:
        super().__init__((HOST, 0), _Handler)
        self.port, self.upstream = self.server_address[1], server_port
        self.turn = threading.Lock() if one_at_a_time else nullcontext()
        self.requests: list[Request] = []
        self.interfere: Callable[[Request], Instead | None] = lambda request: None
        self.conditions: Callable[[str, str], str | None] = lambda header, value: value
        """What the server is to get for an `if-match` or `if-none-match` header. None leaves it out."""

    def handle_error(self, *_: object) -> None:
        """Clients are killed in the middle of requests."""


@contextmanager
def proxied_s3(folder: Path, weed: str | None = None) -> Iterator[S3Proxy]:
    # moto checks a write's condition and then writes, with no lock around the two. S3 does both at once.
    with s3_server(folder, weed) as port, S3Proxy(port, one_at_a_time=not weed) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.shutdown()


class _Handler(BaseHTTPRequestHandler):
    server: S3Proxy
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self) -> None:
        length = int(self.headers.get("Content-Length", 0))
        if len(body := self.rfile.read(length)) < length:
            raise ConnectionResetError
        user = re.search(r"Credential=(\w+)", self.headers.get("Authorization", ""))
        request = Request(user[1] if user else "", self.command, unquote(self.path))
        self.server.requests.append(request)

        instead = self.server.interfere(request)
        if instead is None or instead.reaches_the_server or instead.reply is None:
            status, headers, content = self._forward(body)
        if instead and instead.reply:
            (status, content), headers = instead.reply, {}
        if self.command != "HEAD" or "content-length" not in headers:
            headers["content-length"] = str(len(content))
        if instead and not instead.reply:
            self.close_connection = True
            if not (content := content[: len(content) // 2]):
                return

        self.send_response_only(status)
        for name in headers.keys() - {"connection", "transfer-encoding"}:
            self.send_header(name, headers[name])
        self.end_headers()
        with suppress(ConnectionError):
            self.wfile.write(b"" if self.command == "HEAD" else content)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = relay

    def _forward(self, body: bytes) -> tuple[int, dict[str, str], bytes]:
        headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
        for name in [name for name in headers if name.lower() in ("if-match", "if-none-match")]:
            if (value := self.server.conditions(name.lower(), headers.pop(name))) is not None:
                headers[name] = value
        with self.server.turn, closing(http.client.HTTPConnection(HOST, self.server.upstream)) as connection:
            connection.request(self.command, self.path, body, headers)
            reply = connection.getresponse()
            return reply.status, {name.lower(): value for name, value in reply.getheaders()}, reply.read()
