"""Keeps a Warm program from changing, to no effect, what its runtime read as it opened the chips."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import jax

from tpusystem_agent.priming.observing.variable_use import READ_BY_COMPILED_CODE

_READ_AT_OPENING = ("XLA_", "LIBTPU_", "TPU_", "MEGASCALE_")
# TensorFlow sets these as it is imported. They only label libtpu's telemetry.
_LABELS = "TPU_ML_PLATFORM"
_OPTIONS_READ_AT_OPENING = (
    "jax_platforms",
    "jax_platform_name",
    "jax_pjrt_client_create_options",
    "jax_cpu_collectives_implementation",
    "jax_cpu_enable_async_dispatch",
)


def is_read_at_opening(name: str) -> bool:
    return name.startswith(_READ_AT_OPENING) and not name.startswith(_LABELS)


def is_too_late_for_a_session(name: str) -> bool:
    """A session has imported JAX before its first cell."""
    return is_read_at_opening(name) or name.startswith(("JAX_", *READ_BY_COMPILED_CODE))


def guard(
    is_too_late: Callable[[str], bool], in_effect: Mapping[str, str], refuse: Callable[[str], None]
) -> None:
    """`in_effect` are the variables with which the chips were opened."""
    put, unset, update = os.putenv, os.unsetenv, jax.config.update

    def check(key: Any, value: Any) -> None:
        name, text = os.fsdecode(key), value if value is None else os.fsdecode(value)
        if is_too_late(name) and text not in (os.getenv(name), in_effect.get(name)):
            refuse(f"has already read {name}, and would ignore the program's value")

    def putenv(key: Any, value: Any, /) -> None:
        check(key, value)
        put(key, value)

    def unsetenv(key: Any, /) -> None:
        check(key, None)
        unset(key)

    def update_option(name: str, val: Any) -> None:
        if name in _OPTIONS_READ_AT_OPENING and val not in (
            jax.config.values.get(name),
            jax.default_backend(),
        ):
            refuse(f"has already opened its chips, and would ignore the program's {name}")
        update(name, val)  # type: ignore[no-untyped-call]

    os.putenv, os.unsetenv = putenv, unsetenv
    jax.config.update = update_option  # type: ignore[method-assign]
