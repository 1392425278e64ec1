"""Finds and runs the programs that a release is built with."""

import os
import shutil
import subprocess
from pathlib import Path

from tpusystem_sandbox.tools import install_tools

ROOT = Path(__file__).parents[2]


def find_helm() -> str:
    """The one that HELM names, the one on the PATH, or the sandbox's, which is downloaded if need be."""
    return os.environ.get("HELM") or shutil.which("helm") or str(install_tools() / "helm")


def output_of(*command: str | Path, **variables: str) -> str:
    done = subprocess.run(command, env=os.environ | variables, stdout=subprocess.PIPE, encoding="utf-8")
    if done.returncode:
        raise SystemExit(f"`{' '.join(map(str, command))}` exited with {done.returncode}.")
    return done.stdout
