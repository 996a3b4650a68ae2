"""A loopback stand-in for the named providers, and for any host of scenes."""

import copy
import json
import re
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import NamedTuple
from urllib.parse import urlsplit

from requests.adapters import HTTPAdapter

PLANETARY_COMPUTER = "planetarycomputer.microsoft.com"
BLOBS = {
    "sentinel-2-l2a": "https://sentinel2l2a01.blob.core.windows.net/sentinel2-l2",
    "sentinel-1-rtc": "https://sentinel1euwestrtc.blob.core.windows.net/sentinel1-grd-rtc",
    "usda-cdl": "https://landcoverdata.blob.core.windows.net/usda-cdl",
}


class Request(NamedTuple):
    host: str
    path: str
    query: str
    headers: dict
    body: dict


class StandIn(ThreadingHTTPServer):
    """`fault(request)` may return a status to answer with, a path to go to, "drop" or "cut"."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.items = []
        self.requests = []
        self.tokens = []
        self.downloads = {}
        self.fault = lambda request: None
        self.drops_links = False
        self.page_overlap = self.bytes_sent = 0
        self.reads_per_token = self.reads_left = float("inf")
        Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def offer(self, items, folder="", hosts=None):
        """List items, whose assets then come from `hosts[collection]`, or from this server."""
        for item in copy.deepcopy(items):
            host = (hosts or {}).get(item["collection"], self.url)
            for asset in item["assets"].values():
                asset["href"] = f"{host}/files{Path(folder, asset['href'])}"
            self.items.append(item)

    def reads(self):
        return [request for request in self.requests if "/files/" in request.path]

    def handle_error(self, *arguments):
        """Killed clients close their connections without a word."""


class Rerouted(HTTPAdapter):
    """Sends what is meant for a real service to the stand-in, naming the host in a header."""

    def __init__(self, server):
        super().__init__(pool_maxsize=64)
        self.server = server

    def send(self, request, **options):
        request = request.copy()
        parts = urlsplit(request.url)
        request.headers["Meant-For"] = parts.netloc
        request.url = f"{self.server.url}{parts.path}?{parts.query}"
        return super().send(request, **options | {"proxies": {}})


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        path, _, query = self.path.partition("?")
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.asked = Request(self.headers.get("Meant-For", ""), path, query, self.headers, body)
        self.server.requests.append(self.asked)
        self.fault = self.server.fault(self.asked)
        if self.fault == "drop":
            self.close_connection = True
        elif isinstance(self.fault, str) and self.fault.startswith("/"):
            self.answer({}, 302, [("Location", self.fault)])
        elif isinstance(self.fault, int):
            self.answer({"message": "Internal server error"}, self.fault)
        elif path in self.server.downloads:
            self.answer(self.server.downloads[path])
        elif "/files/" in path:
            self.file(Path(path.partition("/files")[2]))
        elif "/token/" in path:
            self.token()
        else:
            self.api()

    do_POST = do_GET

    def api(self):
        base, endpoint = re.fullmatch(r"(.*?)(/search|/collections.*)?", self.asked.path).groups()
        root = (f"https://{self.asked.host}" if self.asked.host else self.server.url) + base
        if endpoint == "/search":
            return self.search(f"{root}/search")
        if endpoint == "/collections":
            names = sorted({item["collection"] for item in self.server.items})
            return self.answer({"collections": [{"id": name} for name in names], "links": []})
        if endpoint:
            return self.answer({"id": endpoint.rpartition("/")[2]})
        self.answer(
            {
                "type": "Catalog",
                "conformsTo": ["https://api.stacspec.org/v1.0.0/item-search#query"],
                "links": [
                    {"rel": "search", "href": f"{root}/search", "method": "POST"},
                    {"rel": "data", "href": f"{root}/collections"},
                ],
            }
        )

    def search(self, url):
        body = self.asked.body
        microsoft = self.asked.host == PLANETARY_COMPUTER
        first, last = map(datetime.fromisoformat, body["datetime"].split("/"))
        cloud = body.get("query", {}).get("eo:cloud_cover", {}).get("lt", 101)
        found = [
            item
            for item in self.server.items
            if item["collection"] in body["collections"]
            and first <= datetime.fromisoformat(item["properties"]["datetime"]) <= last
            and item["properties"].get("eo:cloud_cover", 0) < cloud
        ]
        cursor = "token" if microsoft else "next"
        start = int(body.get(cursor, 0))
        stop = start + body["limit"]
        page = {"features": found[max(start - self.server.page_overlap, 0) : stop], "links": []}
        # Earth Search counts its matches, and its last page still links onward.
        if not microsoft:
            page["numberMatched"] = len(found)
        has_more = stop < len(found) or (page["features"] and not microsoft)
        if has_more and not self.server.drops_links:
            onward = {"rel": "next", "method": "POST", "href": url}
            page["links"] = [onward | {"body": body | {cursor: str(stop)}}]
        self.answer(page | {"type": "FeatureCollection"})

    def token(self):
        self.server.tokens.append(f"sig=secret{len(self.server.tokens)}")
        self.server.reads_left = self.server.reads_per_token
        expiry = datetime.now(UTC) + timedelta(minutes=45)
        self.answer({"token": self.server.tokens[-1], "msft:expiry": f"{expiry:%FT%TZ}"})

    def file(self, path):
        if self.asked.host.endswith(".blob.core.windows.net"):
            self.server.reads_left -= 1
            # Each of the two containers may hold a live token.
            if self.asked.query not in self.server.tokens[-2:] or self.server.reads_left < 0:
                return self.answer({}, 403)
        if not path.is_file():
            return self.answer({}, 404)
        start, last = map(int, re.findall(r"\d+", self.headers["Range"]))
        with path.open("rb") as file:
            file.seek(start)
            content = file.read(last + 1 - start)
        self.server.bytes_sent += len(content)
        span = f"bytes {start}-{start + len(content) - 1}/{path.stat().st_size}"
        stamps = [("ETag", '"0"'), ("Last-Modified", self.date_time_string(0))]
        self.answer(content, 206, [("Content-Range", span), *stamps])

    def answer(self, content, status=200, headers=()):
        content = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in (*headers, ("Content-Length", len(content))):
            self.send_header(name, value)
        self.end_headers()
        if self.fault == "cut":
            content = content[: len(content) // 2]
            self.close_connection = True
        self.wfile.write(content)

    def log_message(self, *arguments):
        pass
