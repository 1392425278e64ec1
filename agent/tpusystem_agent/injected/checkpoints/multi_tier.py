"""Waits for Orbax to ask for multi-tier checkpoints, which it does with a file in the local folder.

The replicator is a thread of the program, because only there can the hosts reach each other: agents open no
port. Orbax waits meanwhile, so the thread has JAX's collectives to itself until it has answered.
"""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tpusystem.model import environment

REQUEST = "replicator.yaml"
_POLL_SECONDS = 0.1
# Orbax asks right after it has joined, and itself gives up after this long.
_PATIENCE_SECONDS = 900


def serve(client: Callable[[], Any], get: Callable[[str, int], bytes]) -> None:
    """`client` returns JAX's coordination service, and `get` waits for one of its keys."""
    folder, output = (
        os.environ.get(one) for one in (environment.LOCAL_CHECKPOINT_DIR, environment.OUTPUT_DIR)
    )

    def wait_and_serve(request: Path, output: Path) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not request.exists():
            if time.monotonic() > deadline:
                return
            time.sleep(_POLL_SECONDS)
        from tpusystem_agent.injected.checkpoints import replicator

        replicator.answer(request, output, client(), get)

    if folder and output:
        arguments = Path(folder, REQUEST), Path(output)
        threading.Thread(
            target=wait_and_serve, args=arguments, name="tpusystem-replicator", daemon=True
        ).start()
