"""Shows `exits` what the process does with JAX, and lets a host that is still at work finish."""

import atexit
import functools
import os
from collections.abc import Callable
from typing import Any

from tpusystem.model import environment, wire
from tpusystem.model.orders import EXIT_BARRIER_SECONDS
from tpusystem_agent.injected.exits import own_exit, shutdown, sigterm
from tpusystem_agent.injected.jax_internals.patching import Feature, find
from tpusystem_agent.injected.jax_internals.shared_targets import (
    DISTRIBUTED_STATE,
    MAKE_CLIENT,
    MAKE_SERVICE,
    OPEN_BACKEND,
)
from tpusystem_agent.injected.recorder import current

_JAXS_EXIT_BARRIER_SECONDS = 300


def watch_the_join(feature: Feature) -> None:
    own_exit.note_jax_import()
    for path in (MAKE_SERVICE, MAKE_CLIENT):
        feature.wrap(path, functools.partial(_with_a_long_barrier, feature))
    feature.before(MAKE_CLIENT, lambda *_, **__: own_exit.note_join())
    feature.before(OPEN_BACKEND, _note_opening)


def watch_sigterm(feature: Feature) -> None:
    feature.before(MAKE_CLIENT, lambda *_, **__: sigterm.note_join())


def watch_polling(feature: Feature) -> None:
    path = "jax.experimental.multihost_utils:reached_preemption_sync_point"
    feature.before(path, lambda *_, **__: sigterm.note_polling())


def assume_polling() -> None:
    """A program that may be about to save must not be killed early."""
    sigterm.note_polling()


def find_the_barrier(feature: Feature) -> None:
    feature.before(MAKE_CLIENT, lambda *_, **__: shutdown.watch_system_exit())
    shutdown.barrier = _JaxExitBarrier()


class _JaxExitBarrier:
    def __init__(self) -> None:
        self._state, self._exit_handler = find(DISTRIBUTED_STATE), find("jax._src.api:clean_up")
        for name in ("client", "service", "num_processes"):
            find(f"{DISTRIBUTED_STATE}.{name}")

    def is_ahead(self) -> bool:
        return self._state.client is not None

    def is_coordinator(self) -> bool:
        return bool(self._state.service and self._state.num_processes > 1)

    def skip(self) -> None:
        atexit.unregister(self._exit_handler)


def _with_a_long_barrier(feature: Feature, make: Callable[..., Any]) -> Callable[..., Any]:
    """JAX aborts every process when one is five minutes later than the first to exit, as for an export."""

    def wrapper(*arguments: Any, **options: Any) -> Any:
        if options.get("shutdown_timeout") in (None, _JAXS_EXIT_BARRIER_SECONDS):
            try:
                return make(*arguments, **options | {"shutdown_timeout": EXIT_BARRIER_SECONDS})
            except TypeError as error:
                refusal = error
            # If this fails too, the program's own arguments are wrong, and it gets the error.
            made = make(*arguments, **options)
            feature.give_up(refusal)
            return made
        return make(*arguments, **options)

    return wrapper


def _note_opening(platform: str, *_: Any, **__: Any) -> None:
    """A program on one host need not join, and on TPUs neither need one on several."""
    if platform == "tpu" or (platform == "cpu" and _is_a_simulated_host_by_itself()):
        own_exit.note_chips_opened(current.active.recorded_pid if current.active else 0)
        if own_exit.has_joined():
            shutdown.watch_system_exit()


def _is_a_simulated_host_by_itself() -> bool:
    is_simulated = environment.SIMULATED_CHIPS in os.environ or wire.CPU_DEVICES in os.environ
    return is_simulated and os.environ.get(environment.WORLD_SIZE) == "1"
