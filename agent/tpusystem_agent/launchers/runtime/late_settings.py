"""Keeps a Warm program from changing, to no effect, what its runtime read as it opened the chips."""

import os
import sys
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any

import jax

from tpusystem_agent.injected.imports.observing import audit
from tpusystem_agent.injected.imports.observing.variable_use import READ_BY_COMPILED_CODE
from tpusystem_agent.injected.jax_internals import coordinator
from tpusystem_agent.launchers.runtime.early_imports import READ_AT_OPENING, TELEMETRY

Refuse = Callable[[str], None]
"""Its argument completes a sentence that begins with "The runtime"."""

_OPTIONS_READ_AT_OPENING = (
    "jax_platforms",
    "jax_platform_name",
    "jax_pjrt_client_create_options",
    "jax_cpu_collectives_implementation",
    "jax_cpu_enable_async_dispatch",
)


def is_read_at_opening(name: str) -> bool:
    return name.startswith(READ_AT_OPENING)


def is_too_late_for_a_session(name: str) -> bool:
    """A session has imported JAX before its first cell."""
    return name.startswith(("JAX_", *READ_AT_OPENING, *READ_BY_COMPILED_CODE))


def guard_variables(
    is_too_late: Callable[[str], bool], in_effect: Mapping[str, str], harmless: set[str], refuse: Refuse
) -> None:
    """`in_effect` are those with which the chips were opened. `harmless` gains those that packages set."""
    put, unset = os.putenv, os.unsetenv

    def check(key: Any, value: Any) -> None:
        name, text = os.fsdecode(key), value if value is None else os.fsdecode(value)
        if _is_a_packages_own(name, text, audit.caller(sys._getframe(2))):
            harmless.add(name)
            return
        harmless.discard(name)
        if is_too_late(name) and text not in (os.getenv(name), in_effect.get(name)):
            refuse(f"has already read {name}, and would ignore the program's value")

    def putenv(key: Any, value: Any, /) -> None:
        check(key, value)
        put(key, value)

    def unsetenv(key: Any, /) -> None:
        check(key, None)
        unset(key)

    os.putenv, os.unsetenv = putenv, unsetenv


def guard_jax(refuse: Refuse) -> None:
    """The runtime has joined its peers, so `jax.distributed.initialize` has only its arguments to check."""
    update = jax.config.update

    def update_option(name: str, val: Any) -> None:
        is_late = name in _OPTIONS_READ_AT_OPENING
        if is_late and val not in (jax.config.values.get(name), jax.default_backend()):
            refuse(f"has already opened its chips, and would ignore the program's {name}")
        update(name, val)  # type: ignore[no-untyped-call]

    def initialize(
        coordinator_address: Any = None, num_processes: Any = None, process_id: Any = None, *_: Any, **__: Any
    ) -> None:
        for name, value in (("num_processes", num_processes), ("process_id", process_id)):
            if value not in (None, joined_with := coordinator.joined_with(name)):
                refuse(
                    f"has already joined with {name}={joined_with}, and would ignore the program's {value}"
                )

    jax.config.update = update_option  # type: ignore[method-assign]
    coordinator.replace_initialize(initialize)


def _is_a_packages_own(name: str, value: str | None, setter: FrameType) -> bool:
    """scikit-learn and TensorFlow set such variables for the libraries that they are about to load."""
    if "-packages/" not in setter.f_code.co_filename:
        return False
    is_fixed = value is None or audit.has_the_constant(setter, value)
    return name.startswith(TELEMETRY) or (is_fixed and name.startswith(READ_BY_COMPILED_CODE))
