"""Where pip installs for a session: beside the image's packages, and for its owner's sessions alone."""

import hashlib
import importlib
import os
import subprocess
import sys
from pathlib import Path

from tpusystem_agent.ipc.devices import beside_a_run
from tpusystem_agent.launchers.as_python import shadowing
from tpusystem_agent.launchers.runtime import warm
from tpusystem_agent.local_cache.environments import Environment


class Packages:
    def __init__(self, environments: Path, owner: str) -> None:
        """They outlast the session, as people restart a kernel after installing."""
        name = hashlib.sha256(owner.encode(errors="replace")).hexdigest()[:16]
        self._environment = Environment(environments / f"session-{name}")
        self._installed: set[Path] = set()
        self._add_to_the_path()

    def variables(self) -> dict[str, str]:
        """For a shell command. Its JAX gets no chips, which the session holds."""
        environment = self._environment
        if not environment.is_complete:
            environment.make_room()
            subprocess.run(environment.creation(), check=True)
            environment.link_to_the_image()
            environment.mark_as_used()
        own = {"PYTHONUSERBASE": str(environment.path), "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
        return beside_a_run() | environment.variables(os.environ.get("PATH", os.defpath)) | own

    def notice_changes(self) -> None:
        before = self._installed
        self._add_to_the_path()
        if self._installed != before:
            shadowing.warn_of_ignored([str(self._environment.packages)])

    def _add_to_the_path(self) -> None:
        if self._environment.is_complete:
            self._environment.mark_as_used()
            self._installed = set(self._environment.packages.glob("*.dist-info"))
            folders = warm.with_its_path_files(str(self._environment.packages))
            # After the run's own folder.
            sys.path[1:1] = folders
        importlib.invalidate_caches()
