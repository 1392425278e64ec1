"""The command lines that start `tpusystem.remote` in a pod, from the pod's copy or from this client's."""

import base64
import io
import zipfile
from functools import cache
from pathlib import Path

from tpusystem.model import wire
from tpusystem.remote.requests import Action, Request

DOWNLOADS_MODULE = "tpusystem.remote.downloads"
"""A pod that lacks this module cannot join files or report gaps, so it is sent this client's code."""

_DOWNLOADS = (Action.DOWNLOAD, Action.JOIN, Action.GATHER)
_FILES = (
    "__init__.py",
    "remote/*.py",
    *(
        f"model/{name}.py"
        for name in (
            "__init__",
            "environment",
            "errors",
            "labels",
            "large_files",
            "marks",
            "run_folders",
            "wire",
        )
    ),
)
_MAIN = "from tpusystem.remote.main import main; main()"
_FROM_THE_POD = f"import sys; sys.path[:0] = '{wire.WORK}/{wire.UPDATE}/lib', '{wire.LIBRARY}'"
_FROM_STDIN = """\
import os, sys, tempfile
code = tempfile.TemporaryFile(dir=sys.argv[3])
while left := int(sys.argv[2]) - code.tell():
    code.write(os.read(0, left) or sys.exit(1))
code.flush()
sys.path.insert(0, f"/proc/self/fd/{code.fileno()}")"""
_READER = f"""\
import base64, io, os, signal, sys, zipfile
signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
zipfile.ZipFile(io.BytesIO(base64.b64decode(sys.argv[1]))).extractall({wire.LIBRARY!r})
sys.path.insert(0, {wire.LIBRARY!r})
from tpusystem.remote.main import stay_while_used
print("ready", flush=True)
stay_while_used()
"""


def with_the_pods_code(python: str, request: Request) -> list[str]:
    check = f"import {DOWNLOADS_MODULE}; " if request.action in _DOWNLOADS else ""
    return _command(python, f"{_FROM_THE_POD}; {check}{_MAIN}", wire.encode(request).decode())


def with_the_clients_code(python: str, request: Request) -> list[str]:
    """Its standard input must begin with `zipped()`."""
    arguments = wire.encode(request).decode(), str(len(zipped())), wire.WORK
    return _command(python, f"{_FROM_STDIN}\n{_MAIN}", *arguments)


def for_a_reader_pod(python: str) -> list[str]:
    """The agent's ConfigMap may have been deleted with the system, so this client sends the code."""
    return _command(python.replace("$", "$$"), _READER, base64.b64encode(zipped()).decode())


@cache
def zipped() -> bytes:
    root, buffer = Path(wire.__file__).parents[1], io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for path in (path for pattern in _FILES for path in root.glob(pattern)):
            archive.write(path, path.relative_to(root.parent))
    return buffer.getvalue()


def _command(python: str, program: str, *arguments: str) -> list[str]:
    return [python, "-I", "-S", "-c", program, *arguments]
