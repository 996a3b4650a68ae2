from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

from cropcube.cube.common import object_stores
from cropcube.cube.common.storage import storage_at


class BucketInFrankfurt(BaseHTTPRequestHandler):
    """As S3 does, it answers a request that is signed for another region with no `Location`."""

    def do_GET(self):
        is_for_here = "/eu-central-1/" in self.headers.get("Authorization", "")
        body = b"pixels" if is_for_here else b"<Error><Code>PermanentRedirect</Code></Error>"
        self.send_response(200 if is_for_here else 301)
        self.send_header("x-amz-bucket-region", "eu-central-1")
        self.send_header("Content-Length", str(len(body)))
        self.send_header("ETag", '"1"')
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def do_HEAD(self):
        self.do_GET()


def test_a_bucket_is_followed_to_its_region(monkeypatch):
    monkeypatch.setattr(object_stores, "_bucket_regions", {})
    with ThreadingHTTPServer(("127.0.0.1", 0), BucketInFrankfurt) as server:
        Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", "testing")
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "testing")
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        content = storage_at("s3://far/cube").get("shard")
        server.shutdown()
    assert content == b"pixels"
