"""Where things are in the agent's work folder."""

import json
import os
from pathlib import Path
from typing import Any

from tpusystem.model import run_folders
from tpusystem_agent.local_cache.removal import remove

LIBRARY = Path(__file__).parents[3]
"""The folder that the agent is imported from."""
STARTUP_HOOKS = LIBRARY / "tpusystem_agent" / "injected" / "startup"
"""It holds the `sitecustomize` that loads our hooks into a run's Python processes."""


class Paths:
    def __init__(self, work: Path) -> None:
        self.work = work
        self.files = work / run_folders.FILES
        """The latest run's own files."""
        self.inputs = work / "inputs"
        self.control_socket = work / run_folders.SOCKET
        self.epoch_dir = work / run_folders.EPOCH
        """What an epoch's processes leave for the supervisor: stacks, sockets, events and the record."""
        self.reported_numbers = self.epoch_dir / "reported"
        self.visitors_variables = work / "variables.json"
        self.run_starts = work / "run-starts.json"
        self.caches = work / "cache"
        self.chunks = self.caches / "chunks"
        self.trees = self.caches / "trees"
        self.environments = self.caches / "environments"
        self.uv = self.caches / "uv"
        self.large_files = self.caches / "large-files"
        self.wheels = self.caches / "wheels"
        self.compilation_cache = self.caches / "jax"
        self.saved_checks = self.caches / "checks"

    def write_json(self, name: str, document: dict[str, Any]) -> Path:
        path = self.work / f"{name}.json"
        path.write_text(json.dumps(document))
        return path

    def discard(self, folder: Path) -> None:
        remove(folder)
        if os.path.lexists(folder):
            # What cannot be removed, such as another user's files, can still be moved out of the way.
            folder.rename(self.work / f"discarded-{os.urandom(8).hex()}")
