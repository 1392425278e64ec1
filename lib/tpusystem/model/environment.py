"""What a worker tells the programs that it starts, through their environment."""

from __future__ import annotations

import json
import os
from pathlib import Path
from typing import Any

CONTEXT = "TPUSYSTEM_CONTEXT"
SIMULATED_CHIPS = "TPUSYSTEM_SIMULATED_CHIPS"
RANK = "TPUSYSTEM_RANK"
WORLD_SIZE = "TPUSYSTEM_WORLD_SIZE"
SLICES = "TPUSYSTEM_SLICES"
MAX_SLICES = "TPUSYSTEM_MAX_SLICES"
RUN_NAME = "TPUSYSTEM_RUN_NAME"
RUN_ATTEMPT = "TPUSYSTEM_RUN_ATTEMPT"
OUTPUT_DIR = "TPUSYSTEM_OUTPUT_DIR"
INPUT_DIR = "TPUSYSTEM_INPUT_DIR"
PROCESS_INDEX = "TPUSYSTEM_PROCESS_INDEX"
LEADER_ADDRESS = "TPUSYSTEM_LEADER_ADDRESS"
SERVE_PORT = "TPUSYSTEM_SERVE_PORT"
LOCAL_CHECKPOINT_DIR = "TPUSYSTEM_LOCAL_CHECKPOINT_DIR"
LOCAL_CHECKPOINT_BYTES = "TPUSYSTEM_LOCAL_CHECKPOINT_BYTES"
REPORTED = "TPUSYSTEM_REPORTED"
"""The folder that `tpusystem.report` writes to."""
COMPILATION_CACHE = "JAX_COMPILATION_CACHE_DIR"
COORDINATOR_ADDRESS = "JAX_COORDINATOR_ADDRESS"
COORDINATOR_BIND_ADDRESS = "JAX_COORDINATOR_BIND_ADDRESS"
OWN_SHM = "TPUSYSTEM_OWN_SHM"
"""Set to 1 on the worker container when /dev/shm is our own volume, and not a mount from the template."""


def read_document(variable: str) -> dict[str, Any]:
    """The JSON object in the file that a variable names. Empty when the variable is unset."""
    path = os.environ.get(variable)
    if not path:
        return {}
    try:
        return dict(json.loads(Path(path).read_bytes()))
    except (OSError, TypeError, ValueError) as error:
        raise RuntimeError(f"{variable} names {path}, which is no readable JSON object: {error}") from error
