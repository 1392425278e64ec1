"""A trainer whose process 2 goes wrong at step 4, in the way that its argument names."""

import ctypes
import logging
import os
import queue
import sys
import threading
import time
from pathlib import Path

import jax
import numpy as np
from jax._src import distributed
from jax.sharding import Mesh, NamedSharding, PartitionSpec

MISHAP = sys.argv[1]

jax.distributed.initialize()
rows = NamedSharding(Mesh(np.array(jax.devices()), ("rows",)), PartitionSpec("rows"))
is_odd = jax.process_index() == 2


@jax.jit
def train_step(batch):
    return batch.mean(axis=0)


def next_batch(step):
    mishap = MISHAP if is_odd and step == 4 else None
    if mishap in ("stuck", "barrier"):
        queue.Queue().get()
    elif mishap == "gil":
        ctypes.PyDLL(None).sleep(600)
    elif mishap == "leaves":
        sys.exit(0)
    elif mishap in ("wrapped", "logged"):
        sys.exit(42)
    elif mishap == "sounds-like-a-peer":
        raise ConnectionError("our coordination service says: Barrier timed out")
    elif mishap == "thread":
        threading.Thread(target=Path("/nowhere/checkpoint").read_text, name="saver").start()
    if MISHAP == "barrier" and step == 4:
        distributed.global_state.client.wait_at_barrier("restored", 2000)
    elif MISHAP == "alike" and step == 4:
        raise FloatingPointError(f"the loss is nan on process {jax.process_index()}")
    elif MISHAP == "slow":
        time.sleep(0.3 if is_odd else 0.01)
    local = np.ones((jax.local_device_count(), 4096 if mishap == "shapes" else 8), np.float32)
    return jax.make_array_from_process_local_data(rows, local)


def train():
    for step in range(10_000 if MISHAP == "slow" else 8):
        np.asarray(train_step(next_batch(step)).addressable_data(0))
        print(f"step {step} of worker {os.environ['TPU_WORKER_ID']}", flush=True)


try:
    train()
except Exception as error:
    if MISHAP == "wrapped":
        raise RuntimeError("the training step failed") from error
    if MISHAP == "logged":
        logging.exception("the training step failed")
        sys.exit(2)
    raise

if MISHAP == "saves":
    import orbax.checkpoint as ocp

    with ocp.CheckpointManager(Path(os.environ["TPUSYSTEM_OUTPUT_DIR"], "checkpoints")) as checkpoints:
        checkpoints.save(8, args=ocp.args.StandardSave({"batch": next_batch(8)}))

if MISHAP == "loader" and __name__ == "__main__":
    import multiprocessing

    with multiprocessing.get_context("spawn").Pool(1) as loaders:
        loaders.map(abs, range(4))
