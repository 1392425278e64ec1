"""Joins the JAX world of the system that this program runs on."""

from __future__ import annotations

import functools
import json
import os

import jax

from tpusystem.model import environment
from tpusystem.model.errors import listed
from tpusystem.model.replication import Replication
from tpusystem.model.topology import Topology
from tpusystem.program.context import TPUContext


def initialize() -> TPUContext:
    """Initializes distributed JAX and returns the context. Call it on every host, before using JAX.

    If JAX is already initialized, by an earlier call or because the run is Warm, it only returns the context.
    Outside a worker it raises `RuntimeError`.
    """
    if not jax.distributed.is_initialized():
        _join()
    return _context(
        json.dumps(environment.read_document(environment.CONTEXT)),
        os.environ.get(environment.RUN_NAME),
        os.environ.get(environment.RUN_ATTEMPT),
        os.environ.get(environment.MAX_SLICES),
    )


def _join() -> None:
    needed = (environment.COORDINATOR_ADDRESS, environment.RANK, environment.WORLD_SIZE)
    if unset := [name for name in needed if not os.environ.get(name)]:
        raise RuntimeError(
            f"tpusystem.initialize() works only in a worker, and this process has no {listed(unset, 'or')}. "
            "Start the program with `tpusystem run`, or use tpusystem.TPUContext(use_tpu=False) on one CPU."
        )
    jax.distributed.initialize(
        coordinator_address=os.environ[environment.COORDINATOR_ADDRESS],
        coordinator_bind_address=os.environ.get(environment.COORDINATOR_BIND_ADDRESS),
        num_processes=int(os.environ[environment.WORLD_SIZE]),
        process_id=int(os.environ[environment.RANK]),
        # Detection may ask the cloud's metadata server for what the worker has already said.
        cluster_detection_method="deactivate",
    )


# Cached, so that every call of `initialize` returns the same context.
@functools.lru_cache(maxsize=1)
def _context(
    document: str, run_name: str | None, run_attempt: str | None, max_slices: str | None
) -> TPUContext:
    return TPUContext(
        Topology.from_devices(jax.devices()),
        Replication.from_spec(json.loads(document).get("replication")),
        current_host=jax.process_index(),
        run_name=run_name,
        run_attempt=int(run_attempt) if run_attempt else None,
        max_slices=int(max_slices) if max_slices else None,
    )
