"""Saves with Orbax from two hosts, in the ways that its arguments name, and prints what came of each."""

import json
import os
import sys
from pathlib import Path

from tpusystem_agent.injected import hooks
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.monitoring.event_reader import EventReader

hooks.install()

import jax  # noqa: E402 - the hooks go first
import numpy as np  # noqa: E402
import orbax.checkpoint as ocp  # noqa: E402
from jax.sharding import Mesh, NamedSharding, PartitionSpec  # noqa: E402
from orbax.checkpoint import v1  # noqa: E402

address, rank = os.environ["JAX_COORDINATOR_ADDRESS"], int(os.environ["TPUSYSTEM_RANK"])
jax.distributed.initialize(address, 2, rank, cluster_detection_method="deactivate")
mesh, values = Mesh(np.array(jax.devices()), ("d",)), np.arange(8, dtype=np.float32)
sharded, replicated = (
    jax.make_array_from_callback((8,), NamedSharding(mesh, spec), lambda at: values[at])
    for spec in (PartitionSpec("d"), PartitionSpec())
)


def standard(folder, array=sharded):
    with ocp.StandardCheckpointer() as checkpointer:
        checkpointer.save(folder, {"weights": array})


def manager(folder):
    with ocp.CheckpointManager(folder) as checkpoints:
        checkpoints.save(1, args=ocp.args.StandardSave({"weights": sharded}))


def with_handler(folder, options=None, **handler):
    registry = ocp.type_handlers.create_type_handler_registry(
        (jax.Array, ocp.type_handlers.ArrayHandler(array_metadata_store=None, **handler))
    )
    options = {"multiprocessing_options": options or ocp.options.MultiprocessingOptions()}
    tree_handler = ocp.PyTreeCheckpointHandler(type_handler_registry=registry, **options)
    ocp.Checkpointer(tree_handler, **options).save(folder, {"weights": sharded})


def local(folder):
    options = ocp.options.MultiprocessingOptions(primary_host=None)
    with_handler(folder, options, primary_host=None, replica_id=None, use_replica_parallel=False)


WAYS = {
    "standard": standard,
    "replicated": lambda folder: standard(folder, replicated),
    "manager": manager,
    "no array metadata": with_handler,
    "v1": lambda folder: v1.save_pytree(folder, {"weights": sharded}),
    "numpy": lambda folder: standard(folder, values),
    "local": local,
}

outcomes, reader = {}, EventReader(Path(os.environ[EPOCH_DIR]))
for way in sys.argv[1:]:
    error = None
    try:
        WAYS[way](Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], way))
    except Exception as raised:
        error = f"{type(raised).__name__}: {raised}"
    # No supervisor has made the recorder's file, so that warns too.
    warned = (event for event in reader.read() if isinstance(event, events.Warned))
    warnings = [event.message for event in warned if event.reason != events.RECORDER_OFF]
    outcomes[way] = {"error": error, "notice": next(iter(warnings), None)}
    # A process gives each warning only once.
    events.announce_process()
print(json.dumps(outcomes))
