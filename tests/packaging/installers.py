"""Builds a release and installs its command line as users do, away from the checkout."""

import hashlib
import os
import sys
import tarfile

import yaml

from tests.environments import ROOT, UV, run

REGISTRY = "registry.example.com/team"
DOWNLOAD_URL = "https://downloads.example.com/tpusystem"


def build_release(folder, *flags, check=True):
    addresses = f"--registry={REGISTRY}", f"--download-url={DOWNLOAD_URL}/"
    return run(sys.executable, "-m", "scripts.release", folder, *addresses, *flags, cwd=ROOT, check=check)


def install_as_krew_does(release, root):
    """Verifies and unpacks the archive, and links to it. Returns the folder for the PATH."""
    plugin = yaml.safe_load((release / "tpu.yaml").read_text())
    (platform,) = plugin["spec"]["platforms"]
    archive = release / platform["uri"].removeprefix(f"{DOWNLOAD_URL}/")
    assert hashlib.sha256(archive.read_bytes()).hexdigest() == platform["sha256"]
    with tarfile.open(archive) as opened:
        assert all(entry.isreg() for entry in opened), "krew refuses links"
    (store := root / "store").mkdir(parents=True)
    run("tar", "--extract", "--file", archive, "--directory", store)
    (root / "bin").mkdir()
    (root / "bin" / f"kubectl-{plugin['metadata']['name']}").symlink_to(store / platform["bin"])
    return root / "bin"


def install_as_uv_tool(source, root):
    """Returns the folder for the PATH. The environment is `root/tools/tpusystem`."""
    root.mkdir(exist_ok=True)
    folders = {"UV_TOOL_DIR": str(root / "tools"), "UV_TOOL_BIN_DIR": str(root / "bin")}
    options = "--python", sys.executable, "--constraints", ROOT / "constraints.txt"
    run(UV, "tool", "install", *options, source, cwd=root, env=os.environ | folders)
    return root / "bin"
