"""JAX's coordination service, for the agent's own code in a process that has joined."""

import inspect
from collections.abc import Callable
from typing import Any

from tpusystem_agent.injected.jax_internals.patching import Feature, find
from tpusystem_agent.injected.jax_internals.shared_targets import DISTRIBUTED_STATE


def client() -> Any:
    """It has the keys and barriers that all hosts share."""
    return find(f"{DISTRIBUTED_STATE}.client")


def client_for(feature: str) -> Any:
    """For a feature that a run can do without. None, with a warning, if JAX keeps it elsewhere."""
    with Feature(feature).guarded():
        return client()
    return None


def joined_with(argument: str) -> Any:
    """The `num_processes` or the `process_id` that `jax.distributed.initialize` settled on."""
    return find(f"{DISTRIBUTED_STATE}.{argument}")


def replace_initialize(replacement: Callable[..., None]) -> None:
    """Libraries call `jax.distributed.initialize` by its private name too."""
    find("jax.distributed").initialize = replacement
    Feature("a second join by a library").install(
        lambda feature: feature.wrap("jax._src.distributed:initialize", lambda _: replacement)
    )


def get_unrecorded(key: str, milliseconds: int) -> bytes:
    """Waits for the key. The flight recorder would take the usual call for a wait of the program's."""
    get = inspect.unwrap(type(client()).blocking_key_value_get_bytes)
    return bytes(get(client(), key, milliseconds))
