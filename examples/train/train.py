"""Trains a small classifier on all hosts of a system, each replica on its own part of the batch.

With --checkpoints, an attempt goes on where the last one was, and so does `kubectl tpu resume`. The global
batch depends only on its step, so a run that was interrupted ends with the same weights as one that was not,
and within rounding also if it resumed on another number of slices.
"""

import argparse
import contextlib
import hashlib
import itertools
import time

import jax
import numpy as np
import optax
from jax.sharding import NamedSharding, PartitionSpec

import tpusystem

FEATURES, HIDDEN, CLASSES = 16, 64, 4
DEFAULT_REPLICA_BATCH = 32

# The rule to be learnt: the class is the largest of a few fixed projections of the features.
TEACHER = np.random.default_rng(0).normal(size=(FEATURES, CLASSES))


def parse_flags():
    parser = argparse.ArgumentParser(description="Train a small classifier on all hosts of a system.")
    parser.add_argument("--steps", type=int, default=100, help="the step to train up to")
    parser.add_argument("--learning-rate", type=float, default=0.01, help="of Adam")
    parser.add_argument("--checkpoints", action="store_true", help="save, and resume after a restart")
    parser.add_argument("--checkpoint-dir", help="the same, in this shared folder and not the run's own")
    parser.add_argument("--checkpoint-every", type=int, help="also save to storage at these steps")
    parser.add_argument("--log-every", type=int, default=10, help="steps between lines of output")
    parser.add_argument("--step-seconds", type=float, default=0, help="a pause after each step")
    flags = parser.parse_args()
    if flags.log_every < 1 or (flags.checkpoint_every is not None and flags.checkpoint_every < 1):
        parser.error("--checkpoint-every and --log-every must be at least 1")
    return flags


def initial_weights():
    random = np.random.default_rng(1)
    return [
        {
            "kernel": random.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32),
            "bias": np.zeros(outputs, np.float32),
        }
        for inputs, outputs in ((FEATURES, HIDDEN), (HIDDEN, CLASSES))
    ]


def loss_fn(weights, batch):
    hidden, output = weights
    activations = jax.nn.relu(batch["features"] @ hidden["kernel"] + hidden["bias"])
    logits = activations @ output["kernel"] + output["bias"]
    return optax.softmax_cross_entropy_with_integer_labels(logits, batch["label"]).mean()


def examples(context, first_step):
    """The input function of a run that starts at `first_step`."""

    def input_fn(call):
        for step in itertools.count(first_step):
            features = np.random.default_rng(step).normal(size=(context.global_batch_size, FEATURES))
            if context.input_mode is not tpusystem.InputMode.BROADCAST:
                by_replica = features.reshape(context.num_replicas, -1, FEATURES)
                features = by_replica[list(call.replicas)].reshape(-1, FEATURES)
            # PerHostIterator takes one batch for each replica in a step. The other modes take one in all.
            for rows in features.reshape(-1, call.batch_size, FEATURES):
                yield {"features": rows.astype(np.float32), "label": (rows @ TEACHER).argmax(axis=1)}

    return input_fn


def checkpoints_for(flags, context):
    """Orbax takes seconds to import, and an image need not have it to train without checkpoints."""
    if not (flags.checkpoints or flags.checkpoint_dir):
        return contextlib.nullcontext()
    if context.num_hosts > 1 and context.mesh().size == 1:
        raise SystemExit("Orbax cannot save from one core of many hosts. Leave replication.replicas out.")
    return tpusystem.checkpoints(flags.checkpoint_dir and f"{flags.checkpoint_dir}/{context.run_name}")


def main():
    flags = parse_flags()
    context = tpusystem.initialize()
    replicas_of_all_slices = context.num_replicas * context.max_slices // context.num_slices
    batch_size = context.replication.train_batch_size or DEFAULT_REPLICA_BATCH * replicas_of_all_slices
    context = context.with_mode("train", batch_size)

    def log(message):
        if context.current_host == 0:
            print(message, flush=True)

    optimizer = optax.adam(flags.learning_rate)
    gradients = tpusystem.cross_replica_gradients(loss_fn, context)
    everywhere = NamedSharding(context.mesh(), PartitionSpec())

    @jax.jit
    def train_step(state, batch):
        loss, gradient = gradients(state["weights"], batch)
        updates, moments = optimizer.update(gradient, state["moments"])
        return {"weights": optax.apply_updates(state["weights"], updates), "moments": moments}, loss

    def initial_state():
        weights = initial_weights()
        return {"weights": weights, "moments": optimizer.init(weights)}

    start, state = 0, jax.jit(initial_state, out_shardings=everywhere)()
    with checkpoints_for(flags, context) as checkpoints:
        if checkpoints:
            start, state = checkpoints.restore(state)
        log(f"training {context.num_replicas} replicas on {context.num_hosts} hosts, batch {batch_size}")
        batches = context.shard_inputs(examples(context, start), steps=max(flags.steps - start, 0))
        for step, batch in enumerate(batches, start + 1):
            state, loss = train_step(state, batch)
            # On CPU devices, JAX can deadlock when a host runs many steps ahead.
            jax.block_until_ready(loss)
            if context.current_host == 0 and (
                step in (start + 1, flags.steps) or step % flags.log_every == 0
            ):
                log(f"step {step} loss {float(loss):.4f}")
                tpusystem.report(step=step, loss=loss)
            if checkpoints:
                is_due = bool(flags.checkpoint_every) and step % flags.checkpoint_every == 0
                checkpoints.save(step, state, force=is_due)
            time.sleep(flags.step_seconds)

    if context.current_host == 0:
        weights = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state["weights"]))
        log(f"weights sha256 {hashlib.sha256(weights).hexdigest()}")


if __name__ == "__main__":
    main()
