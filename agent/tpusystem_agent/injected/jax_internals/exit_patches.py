"""Shows a process's note what it does with JAX, and lets a host that is still at work finish."""

import os
from collections.abc import Callable
from typing import Any

from tpusystem.model import environment, wire
from tpusystem.model.orders import EXIT_BARRIER_SECONDS
from tpusystem_agent.injected.exits import own_note
from tpusystem_agent.ipc import notices

_JAXS_EXIT_BARRIER_SECONDS = 300


def install(jax: Any) -> None:
    own_note.note_jax_import()
    native, bridge = jax._src.distributed._jax, jax._src.xla_bridge
    native.get_distributed_runtime_service = _patient(native.get_distributed_runtime_service)
    native.get_distributed_runtime_client = _joining(_patient(native.get_distributed_runtime_client))
    bridge._init_backend = _opening(bridge._init_backend)
    jax.monitoring.register_event_duration_secs_listener(_note_a_checkpoint)


def _patient(make: Callable[..., Any]) -> Callable[..., Any]:
    """JAX aborts every process when one is five minutes later than the first to exit, as for an export."""

    def patient(*arguments: Any, **options: Any) -> Any:
        if options.get("shutdown_timeout") in (None, _JAXS_EXIT_BARRIER_SECONDS):
            options["shutdown_timeout"] = EXIT_BARRIER_SECONDS
        return make(*arguments, **options)

    return patient


def _joining(make_client: Callable[..., Any]) -> Callable[..., Any]:
    def join(*arguments: Any, **options: Any) -> Any:
        own_note.note_join()
        return make_client(*arguments, **options)

    return join


def _opening(open_backend: Callable[..., Any]) -> Callable[..., Any]:
    def open_(platform: str, *rest: Any) -> Any:
        # A program on one host need not join, and on TPUs neither need one on several.
        if platform == "tpu" or (platform == "cpu" and _is_a_simulated_host_by_itself()):
            own_note.note_chips_opened()
        return open_backend(platform, *rest)

    return open_


def _is_a_simulated_host_by_itself() -> bool:
    is_simulated = environment.SIMULATED_CHIPS in os.environ or wire.CPU_DEVICES in os.environ
    return is_simulated and os.environ.get(environment.WORLD_SIZE) == "1"


def _note_a_checkpoint(event: str, *_: Any, **__: Any) -> None:
    """Orbax reports how long each save took once it is complete, wherever it went."""
    if "/write/" in event and event.endswith(("/total_duration_secs", "/durations_sec")):
        notices.send(notices.SAVED, event)
