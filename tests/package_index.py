"""A package index on loopback, which notes what it is asked for."""

import base64
import hashlib
import shutil
import sys
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

from tests.environments import run
from tests.wheels import write_wheel

UV = (
    Path(sys.executable).with_name("uv")
    if Path(sys.executable).with_name("uv").exists()
    else shutil.which("uv")
)


class PackageIndex(ThreadingHTTPServer):
    def __init__(self, folder, login=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        folder.mkdir(parents=True)
        self.folder, self.login, self.downloads = folder, login, []
        self.url = f"http://127.0.0.1:{self.server_port}/simple"
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def add(self, name, version="1.0", says=None, requires=()):
        write_wheel(self.folder, name, version, says, requires)

    def add_uv(self):
        """The one that the tests run with, packed as its makers do."""
        version, machine = run(UV, "--version").stdout.split()[1], run("uname", "-m").stdout.strip()
        with zipfile.ZipFile(
            self.folder / f"uv-{version}-py3-none-manylinux_2_17_{machine}.whl", "w"
        ) as wheel:
            wheel.write(UV, f"uv-{version}.data/scripts/uv")
            wheel.writestr(
                f"uv-{version}.dist-info/METADATA", f"Metadata-Version: 2.1\nName: uv\nVersion: {version}\n"
            )
            wheel.writestr(f"uv-{version}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: false\n")
            wheel.writestr(f"uv-{version}.dist-info/RECORD", "")

    def as_the_default(self):
        return f'[[tool.uv.index]]\nname = "own"\nurl = "{self.url}"\ndefault = true\n'


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        index, name = self.server, self.path.rstrip("/").rpartition("/")[2]
        wanted = index.login and f"Basic {base64.b64encode(index.login.encode()).decode()}"
        wheels = sorted(index.folder.glob(f"{name.replace('-', '_')}-*.whl"))
        if wanted and self.headers["Authorization"] != wanted:
            self._answer(401, b"")
        elif self.path.startswith("/simple/") and wheels:
            links = (
                f'<a href="../../files/{one.name}#sha256={_digest(one.read_bytes())}" '
                f'data-core-metadata="true">{one.name}</a>'
                for one in wheels
            )
            self._answer(200, "".join(links).encode())
        elif not (wheel := index.folder / name.removesuffix(".metadata")).is_file():
            self._answer(404, b"")
        elif name.endswith(".metadata"):
            with zipfile.ZipFile(wheel) as archive:
                [notes] = (one for one in archive.namelist() if one.endswith("/METADATA"))
                self._answer(200, archive.read(notes))
        else:
            index.downloads.append(name.partition("-")[0])
            self._answer(200, wheel.read_bytes())

    def log_message(self, *_):
        pass

    def _answer(self, status, content):
        self.send_response(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)


def _digest(content):
    return hashlib.sha256(content).hexdigest()
