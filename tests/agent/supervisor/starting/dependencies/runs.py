"""Runs with files and secrets on a real agent, whose pip needs no index."""

import tempfile
from pathlib import Path

from tests.agent.pod import Pod
from tests.wheels import write_wheel
from tpusystem.model import archive

NO_INDEX = {"PIP_NO_INDEX": "1", "PIP_NO_DEPS": "1", "UV_OFFLINE": "1", "UV_PYTHON_DOWNLOADS": "never"}
GREET = "python -c 'import greeting; print(greeting.VERSION)'"
PYPROJECT = '[build-system]\nrequires = []\nbuild-backend = "backend"\nbackend-path = ["."]\n'


def wheel(says="1.0", version="1.0", folder="."):
    with tempfile.TemporaryDirectory() as scratch:
        name = write_wheel(Path(scratch), version=version, says=says)
        return {f"{folder}/{name}".removeprefix("./"): Path(scratch, name).read_bytes()}


def project(folder, says):
    """It builds the package `greeting`, whose `VERSION` is what the expression `says` gives at that time."""
    backend = (
        f"{Path(write_wheel.__code__.co_filename).read_text()}\n"
        "import os, pathlib, subprocess\n"
        "def build_wheel(folder, *_, **__):\n"
        f"    return write_wheel(pathlib.Path(folder), says={says})\n"
        "build_editable = build_wheel\n"
    )
    return {f"{folder}/pyproject.toml": PYPROJECT, f"{folder}/backend.py": backend}


def pod_in(folder, **variables):
    return Pod(folder, **NO_INDEX | variables)


def run(pod, script, files=None, secrets=None, setup=None, **fields):
    contents = {
        name: text if isinstance(text, bytes) else text.encode() for name, text in (files or {}).items()
    }
    packed = archive.pack(archive.File(name.removeprefix("./"), data) for name, data in contents.items())
    pod.operator.chunks = packed.chunks
    for name, value in (secrets or {}).items():
        (pod.folder / "secrets" / name).write_text(value)
    fields |= {"setup": ("sh", "-ec", setup)} if setup else {}
    command = ("sh", "-ec", script) if isinstance(script, str) else script
    pod.submit(*command, archive=packed.name, secrets=tuple(secrets or ()), **fields)
    if fields.get("setup") or fields.get("requirements") or secrets:
        pod.release()
    return pod.result()


def was_reused(result):
    [line] = [line for line in result.err if line.startswith(("tpusystem: Reusing", "tpusystem: Building"))]
    return "Reusing" in line


def outcome(result):
    """What it printed, and whether its environment was reused."""
    assert not result.report.fault, result
    return "\n".join(result.out), was_reused(result)
