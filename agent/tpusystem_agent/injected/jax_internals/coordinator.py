"""JAX's coordination service, for the agent's own code in a process that has joined."""

import inspect
from typing import Any

from tpusystem_agent.injected.jax_internals.patching import find
from tpusystem_agent.injected.jax_internals.shared_targets import DISTRIBUTED_STATE


def client() -> Any:
    """It has the keys and barriers that all hosts share."""
    return find(f"{DISTRIBUTED_STATE}.client")


def get_unrecorded(key: str, milliseconds: int) -> bytes:
    """Waits for the key. The flight recorder would take the usual call for a wait of the program's."""
    get = inspect.unwrap(type(client()).blocking_key_value_get_bytes)
    return bytes(get(client(), key, milliseconds))
