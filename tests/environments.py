"""Programs and Python environments that tests need besides the project's own. Installing needs no root."""

import asyncio
import fcntl
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import rattler

from tpusystem_sandbox.tools import install_tools

ROOT = Path(__file__).parent.parent
UV = Path(sys.executable).with_name("uv")
OLDEST_PYTHON = "3.10.22"


def run(*command, check=True, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done


def program(name):
    """The path of Lua, promtool or one of the sandbox's programs."""
    if name not in _INSTALLERS:
        return install_tools() / name
    return _installed(name, _INSTALLERS[name]) / name


def conda_python(version):
    """The path of exactly this CPython, in its usual build, which has the global lock."""
    major, minor, _ = version.split(".")
    packages = f"python =={version}", f"python_abi {major}.{minor}.* *_cp{major}{minor}"
    return _installed(f"python-{version}", partial(_install_from_conda_forge, packages)) / "python"


def _installed(name, install):
    """The folder with its programs. It is installed once for all checkouts."""
    prefix = install_tools().parents[1] / f"test-{name}"
    with prefix.with_name(f"{prefix.name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "complete").exists():
            shutil.rmtree(prefix, ignore_errors=True)
            (prefix / "bin").mkdir(parents=True)
            install(prefix)
            (prefix / "complete").touch()
    return prefix / "bin"


def _install_from_conda_forge(packages, prefix):
    async def install():
        machine = rattler.VirtualPackage.detect()
        records = await rattler.solve(["conda-forge"], packages, virtual_packages=machine)
        await rattler.install(records, prefix, show_progress=False)

    asyncio.run(install())


def _install_promtool(prefix):
    """conda-forge's Prometheus lacks promtool, so this unpacks Debian's, with package lists of its own."""
    if found := shutil.which("promtool"):
        shutil.copy(found, prefix / "bin")
        return
    assert shutil.which("apt-get"), "Put promtool, which comes with Prometheus, on the PATH."
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "lists", "partial").mkdir(parents=True)
        apt = ["apt-get", f"-oDir::State::Lists={scratch}/lists", f"-oDir::Cache={scratch}"]
        run(*apt, "update")
        # Newer releases give it a package of its own.
        if run(*apt, "download", "promtool", cwd=scratch, check=False).returncode:
            run(*apt, "download", "prometheus", cwd=scratch)
        run("dpkg-deb", "--extract", *Path(scratch).glob("*.deb"), f"{scratch}/root")
        shutil.copy(f"{scratch}/root/usr/bin/promtool", prefix / "bin")


_INSTALLERS = {
    # The version that Argo CD embeds.
    "lua": partial(_install_from_conda_forge, ["lua 5.1.*"]),
    "promtool": _install_promtool,
}


class Environment:
    """A virtual environment that knows nothing of the checkout."""

    def __init__(self, folder):
        self.folder = folder
        self.bin = folder / "bin"
        self.python = self.bin / "python"
        run(UV, "venv", "--python", sys.executable, folder)

    def install(self, *arguments):
        self._install(arguments, check=True)
        return self

    def install_unless_refused(self, package, *arguments):
        """False if the package index answers, but will not serve `package`. Any other failure raises."""
        done = self._install(arguments, check=False)
        # uv exits alike for every failure, and wraps its lines.
        said = " ".join(done.stderr.split())
        unlisted = f" {package} was not found in the package registry" in said
        withheld = re.search(rf"\((403|404) [\w ]+\) for url \(\S+/{package}-", said)
        assert done.returncode == 0 or unlisted or withheld, done.stderr
        return done.returncode == 0

    def _install(self, arguments, check):
        options = ["--python", self.python, "-c", ROOT / "constraints.txt", "--color=never"]
        return run(UV, "pip", "install", *options, *arguments, cwd=self.folder, check=check)

    def packages(self):
        listing = run(UV, "pip", "list", "--python", self.python, "--format=freeze").stdout
        return {line.partition("==")[0].lower() for line in listing.splitlines()}

    def run(self, *command, variables=None, **options):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("PYTHON")}
        return run(*command, env=inherited | (variables or {}), cwd=self.folder, **options)
