"""The kubectl plugin as krew installs it: an archive with the wheel and a launcher, and its manifest."""

import hashlib
import io
import tarfile
import time
from pathlib import Path

import yaml

from scripts.release.tools import ROOT
from tpusystem.version import VERSION

_LAUNCHER = Path(__file__).with_name("kubectl-tpu")
_CAVEATS = """\
The plugin needs uv, or Python 3.11 or later with its venv module.
Its first command downloads the Python packages that it depends on.
"""


def write_archive(folder: Path, wheel: Path) -> Path:
    path = folder / f"kubectl-tpu-{VERSION}.tar.gz"
    with tarfile.open(path, "w:gz") as archive:
        for file, mode in ((_LAUNCHER, 0o755), (wheel, 0o644), (ROOT / "constraints.txt", 0o644)):
            # An entry of our own carries no name of the builder's account.
            entry, content = tarfile.TarInfo(file.name), file.read_bytes()
            entry.size, entry.mode, entry.mtime = len(content), mode, int(time.time())
            archive.addfile(entry, io.BytesIO(content))
    return path


def write_manifest(folder: Path, archive: Path, download_url: str) -> Path:
    """Without an address, krew can install it only with `--archive`."""
    platform = {
        # On Windows krew links only to a real executable.
        "selector": {"matchExpressions": [{"key": "os", "operator": "In", "values": ["darwin", "linux"]}]},
        "uri": f"{download_url}/{archive.name}" if download_url else archive.name,
        "sha256": hashlib.sha256(archive.read_bytes()).hexdigest(),
        "bin": _LAUNCHER.name,
    }
    plugin = {
        "apiVersion": "krew.googlecontainertools.github.com/v1alpha2",
        "kind": "Plugin",
        "metadata": {"name": "tpu"},
        "spec": {
            "version": f"v{VERSION}",
            "shortDescription": "Run JAX programs on TPU slices",
            "description": "The command line of tpusystem. The cluster must have the tpusystem operator.",
            "caveats": _CAVEATS,
            "platforms": [platform],
        },
    }
    # In an index, krew requires the file to have the plugin's name.
    path = folder / "tpu.yaml"
    path.write_text(yaml.safe_dump(plugin, sort_keys=False), encoding="utf-8")
    return path
