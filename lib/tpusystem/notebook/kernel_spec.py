"""Makes Jupyter list a kernel for a system."""

import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from jupyter_client.kernelspec import KernelSpecManager

from tpusystem.notebook.settings import NotebookSettings


def install(settings: NotebookSettings, name: str, display_name: str, prefix: Path | None) -> Path:
    """Installs the kernel for this user, or under `prefix`."""
    # With -P, no file beside a notebook can stand in for a module that the kernel imports.
    command = [sys.executable, "-P", "-m", "tpusystem.notebook.kernel", json.dumps(asdict(settings))]
    spec = {"argv": [*command, "-f", "{connection_file}"], "display_name": display_name, "language": "python"}
    with tempfile.TemporaryDirectory() as temporary:
        (folder := Path(temporary, "kernel")).mkdir()
        (folder / "kernel.json").write_text(json.dumps(spec, indent=1))
        place = {"prefix": str(prefix)} if prefix else {"user": True}
        return Path(KernelSpecManager().install_kernel_spec(str(folder), name, **place))
