"""Only an index's refusal of libtpu may skip the hardware tests. The real uv asks a stand-in index."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.environments import Environment

pytestmark = pytest.mark.slow

LISTING = "/simple/libtpu/"
WHEEL = "/libtpu-1.0-py3-none-any.whl"


class Index(BaseHTTPRequestHandler):
    def do_GET(self):
        page = f'<a href="{WHEEL}">{WHEEL[1:]}</a>'.encode()
        self.send_response(self.server.statuses.get(self.path, 404))
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(page)

    do_HEAD = do_GET


@pytest.fixture
def index():
    with ThreadingHTTPServer(("127.0.0.1", 0), Index) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.fixture
def install(index, tmp_path, monkeypatch):
    monkeypatch.setenv("UV_HTTP_RETRIES", "0")
    monkeypatch.setenv("NO_PROXY", "127.0.0.1")
    options = ["--no-config", "--no-cache", f"--default-index=http://127.0.0.1:{index.server_port}/simple"]
    environment = Environment(tmp_path / "venv")
    return lambda wanted: environment.install_unless_refused("libtpu", *options, wanted)


@pytest.mark.parametrize("statuses", [{LISTING: 403}, {LISTING: 404}, {LISTING: 200, WHEEL: 403}], ids=str)
def test_a_refusal_is_recognized(index, install, statuses):
    index.statuses = statuses

    assert install("libtpu") is False


@pytest.mark.parametrize(
    ("wanted", "statuses"),
    [
        pytest.param("libtpu", {LISTING: 503}, id="the index is down"),
        pytest.param("libtpu", {LISTING: 200, WHEEL: 200}, id="the wheel is broken"),
        pytest.param("libtpu==2", {LISTING: 200}, id="no such version"),
        pytest.param("jax", {}, id="another package is refused"),
    ],
)
def test_any_other_failure_is_one(index, install, wanted, statuses):
    index.statuses = statuses

    with pytest.raises(AssertionError):
        install(wanted)
