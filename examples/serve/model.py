"""A small model of characters, which predicts each from the eight before it."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

CONTEXT, WIDTH, LENGTH = 8, 64, 32
LETTERS = " abcdefghijklmnopqrstuvwxyz."


def first_weights() -> dict[str, np.ndarray]:
    chance = np.random.default_rng(0)
    shapes = {"letters": (CONTEXT, len(LETTERS), WIDTH), "output": (WIDTH, len(LETTERS))}
    return {name: chance.normal(0, 0.1, shape).astype(np.float32) for name, shape in shapes.items()}


def encode(text: str) -> np.ndarray:
    return np.array([max(LETTERS.find(letter), 0) for letter in text.lower()], np.int32)


def decode(tokens: np.ndarray) -> str:
    return "".join(LETTERS[token] for token in tokens)


def logits_after(weights, context):
    return jax.nn.relu(weights["letters"][jnp.arange(CONTEXT), context].sum(-2)) @ weights["output"]


def log_likelihood(weights, rows):
    """Of each row's letters after its first CONTEXT."""
    windows = np.arange(rows.shape[1] - CONTEXT)[:, None] + np.arange(CONTEXT)
    chances = jax.nn.log_softmax(logits_after(weights, rows[:, windows]))
    return jnp.take_along_axis(chances, rows[:, CONTEXT:, None], -1).mean((1, 2))


def sample(weights, prompts, key, temperature):
    def next_letter(context, key):
        letter = jax.random.categorical(key, logits_after(weights, context) / temperature)
        return jnp.concatenate([context[:, 1:], letter[:, None]], 1), letter

    return jax.lax.scan(next_letter, prompts, jax.random.split(key, LENGTH))[1].T


def on_all_chips(value, by_rows: bool = False):
    """Every host passes the whole value. Each chip gets all of it, or a share of its rows."""
    mesh = jax.sharding.Mesh(np.array(jax.devices()), ("rows",))
    sharding = NamedSharding(mesh, PartitionSpec("rows") if by_rows else PartitionSpec())
    return jax.tree.map(
        lambda array: jax.make_array_from_callback(np.shape(array), sharding, np.asarray(array).__getitem__),
        value,
    )
