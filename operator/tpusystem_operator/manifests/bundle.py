"""The agent as one zip, and the few lines with which a pod checks and starts it."""

import hashlib
import io
import zipfile
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tpusystem.model import wire

PYTHON_TOO_OLD = 78

_CONTENTS = {
    "tpusystem": ["__init__.py", "model/**/*.py", "program/**/*.py", "remote/**/*.py"],
    "tpusystem_agent": ["**/*.py"],
}

# Its arguments are the zip, its SHA-256 and where to unpack it: Python cannot cache bytecode in a zip.
# Every Python must be able to parse this, so that an old one can say that it is too old.
# A replacement pod runs it on an earlier operator's zip, so all that it may ask of one is `main`.
# An agent updates itself by running this again, with other arguments.
# The agent is imported once per pod, so collecting garbage and saving bytecode meanwhile is wasted work.
# A container's first process gets no signal for which it has no handler; `main` sets its own.
BOOTSTRAP = f"""\
import gc
gc.disable()
import os, signal
signal.signal(signal.SIGTERM, lambda *_: os._exit(128 + signal.SIGTERM))
import hashlib, io, sys, zipfile
if sys.version_info < (3, 10):
    sys.stderr.write("This is Python %d.%d." % sys.version_info[:2])
    sys.exit({PYTHON_TOO_OLD})
path, digest, library = sys.argv[1:]
with open(path, "rb") as file:
    data = file.read()
if hashlib.sha256(data).hexdigest() != digest:
    sys.exit("The agent's ConfigMap does not hold the agent that this pod was made for.")
zipfile.ZipFile(io.BytesIO(data)).extractall(library)
sys.path[:] = [library] + [entry for entry in sys.path if entry]
chosen, sys.dont_write_bytecode = sys.dont_write_bytecode, True
from tpusystem_agent.main import main
sys.dont_write_bytecode = chosen
gc.freeze()
gc.enable()
signal.signal(signal.SIGTERM, signal.SIG_DFL)
main()
"""


@dataclass(frozen=True)
class Bundle:
    data: bytes
    sha256: str


def command(python: str, sha256: str) -> list[str]:
    # Kubernetes would expand $(NAME) in the user's text.
    return [python.replace("$", "$$"), "-c", BOOTSTRAP, wire.AGENT_ZIP, sha256, wire.LIBRARY]


def digest_in(pod_command: Sequence[str]) -> str:
    """Which agent a pod runs, given what `command` returned for it."""
    return pod_command[-2] if len(pod_command) > 1 else ""


@cache
def agent() -> Bundle:
    """The same sources always give the same bytes."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for package, patterns in _CONTENTS.items():
            spec = find_spec(package)
            assert spec and spec.origin
            root = Path(spec.origin).parent
            for path in sorted(path for pattern in patterns for path in root.glob(pattern)):
                entry = zipfile.ZipInfo(str(path.relative_to(root.parent)))
                archive.writestr(entry, path.read_bytes(), zipfile.ZIP_DEFLATED)
    return Bundle(buffer.getvalue(), hashlib.sha256(buffer.getvalue()).hexdigest())
