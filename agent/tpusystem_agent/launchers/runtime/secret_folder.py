"""A place in JAX's coordination service that only this world's processes know of."""

import os

import numpy as np
from jax.experimental import multihost_utils


def agree_on_a_secret_folder(stem: str) -> str:
    """Whoever can reach the coordinator can set a key, but cannot list the folders at the top."""
    shared = multihost_utils.broadcast_one_to_all(np.frombuffer(os.urandom(16), np.uint32))
    return f"{stem}-{np.asarray(shared).tobytes().hex()}"
