"""Serves images to the emulated node, which pulls them as any node does, and only layers that are new."""

import contextlib
import hashlib
import shutil
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

NAME = "registry.test"


@contextlib.contextmanager
def serving(host, images):
    """`images` gives each name's folder. Any tag means the one image that is in it."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            name, kind, reference = self.path.partition("?")[0].split("/")[-3:]
            file = "manifest.json" if kind == "manifests" else reference.removeprefix("sha256:")
            if name not in images or not (path := images[name] / file).is_file():
                self.send_error(HTTPStatus.NOT_FOUND)
                return None
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Length", str(path.stat().st_size))
            if kind == "manifests":
                self.send_header("Content-Type", "application/vnd.oci.image.manifest.v1+json")
                self.send_header(
                    "Docker-Content-Digest", f"sha256:{hashlib.sha256(path.read_bytes()).hexdigest()}"
                )
            self.end_headers()
            return path

        def do_GET(self):
            if path := self.do_HEAD():
                with path.open("rb") as file, contextlib.suppress(ConnectionError):
                    shutil.copyfileobj(file, self.wfile)

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer((host, 5000), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield
        finally:
            server.shutdown()
