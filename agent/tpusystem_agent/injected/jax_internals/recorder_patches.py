"""Connects JAX to the recorder. It has no public hook for that, so the patches rely on its insides."""

import contextlib
from typing import Any

from tpusystem_agent.injected.jax_internals.coordination_patches import patch_coordination
from tpusystem_agent.injected.jax_internals.launch_patches import patch_compiling, patch_launches
from tpusystem_agent.injected.recorder import current


def install(jax: Any) -> None:
    try:
        patch_launches(jax)
        patch_compiling(jax)
        patch_coordination(jax)
    except Exception as error:
        current.problem = f"it does not know JAX {getattr(jax, '__version__', '?')} ({error})"
        # The patches that would tell the run may be the ones that failed. This hook for compiling is public.
        with contextlib.suppress(AttributeError):
            jax.monitoring.register_event_duration_secs_listener(lambda *_, **__: current.recorder())
