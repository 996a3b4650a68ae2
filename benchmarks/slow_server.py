"""Serves a folder on loopback with range requests, a delay, and a count of the bytes sent."""

import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread


class SlowServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder: Path, delay: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder, self.delay = folder, delay
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sent: list[tuple[Path, int, int]] = []

    def handle_error(self, *arguments: object) -> None:
        """Clients close their idle connections without a word."""


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: SlowServer

    def do_GET(self) -> None:
        time.sleep(self.server.delay)
        path = self.server.folder / self.path.lstrip("/")
        if not path.is_file():
            return self.send_error(404)
        size = path.stat().st_size
        start, stop = 0, size
        if asked := re.fullmatch(r"bytes=(\d*)-(\d+)", self.headers.get("Range", "")):
            last = int(asked[2])
            start, stop = (int(asked[1]), min(last + 1, size)) if asked[1] else (size - last, size)
        self.send_response(206 if asked else 200)
        self.send_header("Accept-Ranges", "bytes")
        self.send_header("Last-Modified", self.date_time_string(0))
        self.send_header("ETag", '"0"')
        self.send_header("Content-Length", str(stop - start))
        if asked:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.end_headers()
        if self.command == "GET":
            self.server.sent.append((path, start, stop))
            with path.open("rb") as file:
                self.connection.sendfile(file, start, stop - start)

    do_HEAD = do_GET

    def log_message(self, *arguments: object) -> None:
        pass


@contextmanager
def serving(folder: Path, delay: float) -> Iterator[SlowServer]:
    with SlowServer(folder, delay) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
