"""Runs the conformance suite on a real kubelet in an emulated machine: `python -m tests.node [PYTEST ARGS]`.

With `-- COMMAND...` it runs that instead, with KUBECONFIG set.
"""

import ctypes
import fcntl
import os
import platform
import shutil
import signal
import subprocess
import sys

from tests.environments import ROOT
from tests.node import building
from tests.node.cluster import EmulatedCluster
from tpusystem_sandbox.tools import install_tools

_DEBIAN_PACKAGES = {
    "qemu-system-x86_64": "qemu-system-x86",
    "debootstrap": "debootstrap",
    "buildah": "buildah",
    "mkfs.ext4": "e2fsprogs",
    "ip": "iproute2",
    "dnsmasq": "dnsmasq-base",
}
_CLONE_NEWNET = 0x40000000


def _unmet_needs():
    if platform.machine() != "x86_64":
        yield "an x86-64 machine"
    if os.geteuid():
        yield "root"
    if missing := [package for program, package in _DEBIAN_PACKAGES.items() if not shutil.which(program)]:
        yield f"`apt-get install {' '.join(missing)}`"


def main(arguments):
    if needs := list(_unmet_needs()):
        sys.exit(f"The emulated node needs {' and '.join(needs)}.")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    tools = install_tools()
    folder = tools.parents[1] / "node"
    folder.mkdir(mode=0o700, exist_ok=True)
    with (folder / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        parts = building.node_root(folder), building.machine(folder, tools), building.images(folder)
        # From here on, neither this process nor any that it starts has a way out to a network.
        if ctypes.CDLL(None).unshare(_CLONE_NEWNET):
            sys.exit("Could not make a network namespace.")
        with EmulatedCluster(folder, tools, *parts) as cluster:
            kubeconfig = cluster.environment["KUBECONFIG"]
            suite = [sys.executable, "-m", "pytest", "tests/conformance", f"--kubeconfig={kubeconfig}"]
            command = arguments[1:] if arguments[:1] == ["--"] else [*suite, *arguments]
            return subprocess.run(command, cwd=ROOT, env=cluster.environment).returncode


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
