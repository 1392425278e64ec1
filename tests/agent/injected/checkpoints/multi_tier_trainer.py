"""Trains with Orbax's multi-tier checkpoints as MaxText does. Its arguments are `UNTIL killed|ends`.

Each of two hosts is a slice, with all of the weights.
"""

import os
import sys
import time
from pathlib import Path

from tpusystem.model.orders import Launch, Program
from tpusystem_agent.injected import hooks
from tpusystem_agent.supervisor.disk.local_checkpoints import hand_to

hooks.install()

RANK, ADDRESS = int(os.environ["TPUSYSTEM_RANK"]), os.environ["JAX_COORDINATOR_ADDRESS"]
(LOCAL := Path(os.environ["MEMORY"], str(RANK))).mkdir(parents=True, exist_ok=True)
os.environ.update(TPUSYSTEM_LOCAL_CHECKPOINT_DIR=str(LOCAL), SLURM_PROCID=str(RANK))
os.environ.update(SLURM_JOB_ID="0", SLURM_STEP_NODELIST="127.0.0.1", SLURM_NTASKS="2", SLURM_LOCALID="0")
(work := LOCAL.with_name(f"work-{RANK}")).mkdir(exist_ok=True)
hand_to(Program("train", "uid", 1, ()), Launch(RANK, 2, RANK, 2, 0, "", ADDRESS, 2, 60, 60), work)

import jax  # noqa: E402 - the hooks go first
import numpy as np  # noqa: E402
import orbax.checkpoint as ocp  # noqa: E402
from absl import flags  # noqa: E402
from etils import epath  # noqa: E402
from jax.sharding import Mesh, NamedSharding, PartitionSpec  # noqa: E402
from orbax.checkpoint.experimental.emergency.multi_tier_checkpointing import (  # noqa: E402
    initialization,
    replicator_checkpoint_manager,
)

flags.FLAGS(["trainer", "--experimental_orbax_use_distributed_process_id"])
initialization.initialize_multi_tier_checkpointing(
    epath.Path(LOCAL), backup_interval_minutes=30, num_slices=2, run_name="job-1"
)
mesh = Mesh(np.array(jax.devices()).reshape(2, -1), ("slice", "model"))
sharding = NamedSharding(mesh, PartitionSpec("model"))
manager = replicator_checkpoint_manager.ReplicatorCheckpointManager(
    epath.Path(LOCAL), replicator_checkpoint_manager.ReplicatorCheckpointManagerOptions(), global_mesh=mesh
)


def weights_at(step):
    return {"w": jax.make_array_from_callback((8,), sharding, (np.arange(8.0, dtype="f") + step).__getitem__)}


if first := manager.latest_step() or 0:
    how = ocp.checkpoint_utils.construct_restore_args(weights_at(0))
    restore = ocp.args.PyTreeRestore(weights_at(0), restore_args=how)
    state = manager.restore(first, args=ocp.args.Composite(state=restore))
    state = state.get("state", state)
    assert bool((state["w"] == weights_at(first)["w"]).all())
print("restored", first, flush=True)
for step in range(first + 1, int(sys.argv[1]) + 1):
    manager.save(step, args=ocp.args.Composite(state=ocp.args.PyTreeSave(weights_at(step))))
    manager.wait_until_finished()
if sys.argv[2] == "killed":
    while sum(path.name.isdecimal() for path in LOCAL.iterdir()) > 2:
        time.sleep(0.05)
    jax.distributed.shutdown()
    os._exit(0)
