"""Installs the control plane's programs from conda-forge into the user's cache, once."""

import asyncio
import fcntl
import hashlib
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tpusystem.client.cache import cache_folder
from tpusystem_sandbox.errors import SandboxError

PACKAGES = (
    "kubernetes-server 1.34.*",
    "kubernetes-client 1.34.*",
    "kubernetes-helm 4.*",
    "etcd >=3.4,<4",
    "bubblewrap >=0.11",
)


def install_tools() -> Path:
    """Returns the folder that holds the programs. Uses the network only the first time."""
    if sys.platform != "linux":
        raise SandboxError("The sandbox needs Linux. On another system, run it in a Linux virtual machine.")
    cache = cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / f"tools-{hashlib.sha256(repr(PACKAGES).encode()).hexdigest()[:12]}"
    with (cache / "tools.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            # On a thread of its own, because the caller's may already run an event loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _download(prefix)).result()
            (prefix / "complete").touch()
    return prefix / "bin"


async def _download(prefix: Path) -> None:
    import rattler

    try:
        records = await rattler.solve(
            ["conda-forge"], PACKAGES, virtual_packages=rattler.VirtualPackage.detect()
        )
        await rattler.install(records, prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class.
        cause = " ".join(str(error).split())
        raise SandboxError(f"Could not install the control plane from conda-forge: {cause}") from error


def require_user_namespaces(tools: Path) -> None:
    """Fails now, with the reason, where every pod would fail later."""
    options = ["--unshare-user", "--unshare-pid", "--ro-bind", "/", "/", "--proc", "/proc"]
    trial = subprocess.run([tools / "bwrap", *options, "true"], capture_output=True, text=True)
    if trial.returncode:
        raise SandboxError(
            f"This machine does not allow the user namespaces that pods run in ({trial.stderr.strip()}). "
            "On Ubuntu: sudo sysctl kernel.apparmor_restrict_unprivileged_userns=0"
        )
