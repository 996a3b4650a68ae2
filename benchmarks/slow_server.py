"""Serves a folder on loopback with range requests, a delay, a bandwidth and a count of bytes."""

import math
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Lock, Thread


class SlowServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder: Path, delay: float, bytes_a_second: float) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.folder = folder
        self.delay = delay
        self._bytes_a_second = bytes_a_second
        self._link_free_at = 0.0
        self._lock = Lock()
        self.times: list[float] = []
        """When each answer had been sent."""
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.sent: list[tuple[Path, int, int]] = []

    @property
    def bytes_sent(self) -> int:
        return sum(stop - start for _, start, stop in self.sent)

    def wait_for_link(self, size: int) -> None:
        """All connections share one link, which carries one answer at a time."""
        with self._lock:
            start = max(self._link_free_at, time.monotonic())
            end = self._link_free_at = start + size / self._bytes_a_second
            self.times.append(end)
        time.sleep(max(0, end - time.monotonic()))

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
        start = 0
        stop = size
        asked = re.fullmatch(r"bytes=(\d*)-(\d+)", self.headers.get("Range", ""))
        if asked and asked[1]:
            start = int(asked[1])
            stop = min(int(asked[2]) + 1, size)
        elif asked:
            start = size - int(asked[2])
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
            self.server.wait_for_link(stop - start)
            with path.open("rb") as file:
                self.connection.sendfile(file, start, stop - start)

    do_HEAD = do_GET

    def log_message(self, *arguments: object) -> None:
        pass


@contextmanager
def serving(folder: Path, delay: float, bytes_a_second: float = math.inf) -> Iterator[SlowServer]:
    with SlowServer(folder, delay, bytes_a_second) as server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
