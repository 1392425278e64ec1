"""Teaches the model to write vowels, from texts that a sampler on another system draws.

    python reinforce.py SAMPLER:PORT [STEPS]

Either run can crash. This one names the version of the weights that it wants, and sends them again to a
sampler that has lost them. It goes on from its own checkpoints, of which the sampler need know nothing.
"""

import hashlib
import io
import json
import sys
import time
from http import HTTPStatus
from http.client import HTTPException
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import jax
import model
import numpy as np
import optax
from jax.experimental.multihost_utils import broadcast_one_to_all

import tpusystem

OPTIMIZER = optax.adam(0.02)
VOWELS = model.encode("aeiou")


def draw(sampler: str, weights: dict[str, np.ndarray], seed: int) -> list[str]:
    """Waits for as long as the sampler is away."""
    version = hashlib.sha256(b"".join(array.tobytes() for array in weights.values())).hexdigest()
    np.savez(packed := io.BytesIO(), **weights)
    while True:
        try:
            upload = Request(f"http://{sampler}/weights?version={version}", packed.getvalue(), method="PUT")
            urlopen(upload, timeout=60).close()
            with urlopen(f"http://{sampler}/sample?seed={seed}&version={version}", timeout=60) as answer:
                return json.load(answer)["texts"]
        except (OSError, HTTPException, ValueError) as error:
            if isinstance(error, HTTPError) and error.code != HTTPStatus.CONFLICT:
                raise
            print(f"Waiting for {sampler}: {error}")
            time.sleep(1)


def rows_for(step: int, sampler: str, weights) -> np.ndarray:
    count, texts = 2 * jax.device_count(), list[str]()
    while jax.process_index() == 0 and len(texts) < count:
        texts += draw(sampler, jax.device_get(weights), seed=step * count + len(texts))
    own = [model.encode(text.rjust(model.CONTEXT + model.LENGTH)) for text in texts[:count] or [""] * count]
    return broadcast_one_to_all(np.array(own))


@jax.jit
def train_step(weights, moments, rows):
    rewards = jax.numpy.isin(rows[:, model.CONTEXT :], VOWELS).mean(1)
    advantages = rewards - rewards.mean()
    gradients = jax.grad(lambda weights: -(advantages * model.log_likelihood(weights, rows)).mean())(weights)
    updates, moments = OPTIMIZER.update(gradients, moments)
    return (optax.apply_updates(weights, updates), moments), rewards.mean()


def main(sampler: str, steps: str = "200") -> None:
    jax.distributed.initialize()
    weights = model.first_weights()
    with tpusystem.checkpoints() as checkpoints:
        first, state = checkpoints.restore(model.on_all_chips((weights, OPTIMIZER.init(weights))))
        for step in range(first, int(steps)):
            rows = model.on_all_chips(rows_for(step, sampler, state[0]), by_rows=True)
            state, reward = train_step(*state, rows)
            print(f"Step {step + 1}: {float(reward):.0%} vowels.")
            tpusystem.report(step=step + 1, reward=float(reward))
            checkpoints.save(step + 1, state)


if __name__ == "__main__":
    main(*sys.argv[1:])
