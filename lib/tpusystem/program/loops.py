"""Loops that run on the device, so that a step costs no trip to the host."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import jax

_Function = TypeVar("_Function", bound=Callable[..., Any])
_State = TypeVar("_State")

_MARK = "step_marker_location"
_TOP_LEVEL_LOOP = "STEP_MARK_AT_TOP_LEVEL_WHILE_LOOP"


def on_device_training_loop(fn: _Function) -> _Function:
    """Marks each iteration of `fn`'s top-level loop as one step for the profiler, and returns `fn` itself.

    The mark takes effect when `tpusystem.jit` compiles the function. Plain `jax.jit` ignores it.
    """
    setattr(fn, _MARK, _TOP_LEVEL_LOOP)
    return fn


def jit(fn: Callable[..., Any], **options: Any) -> Any:
    """Works like `jax.jit`, and also passes the mark of `on_device_training_loop` to the compiler."""
    if location := getattr(fn, _MARK, None):
        given = options.get("compiler_options") or {}
        options["compiler_options"] = {"xla_step_marker_location": location, **given}
    return jax.jit(fn, **options)


def repeat(n: int | jax.Array, step: Callable[..., _State], state: _State, *inputs: Any) -> _State:
    """Applies `state = step(state, *inputs)` `n` times in one compiled loop.

    Changing `n` does not compile it again. Pass global arrays as `inputs`, because JAX cannot compile a
    closure over an array that spans hosts.
    """
    if isinstance(n, int) and n < 0:
        raise ValueError(f"repeat cannot run {n} steps. Give zero or more.")
    result: _State = _loop(n, step, state, inputs)
    return result


@functools.partial(jax.jit, static_argnames="step")
def _loop(n: Any, step: Callable[..., Any], state: Any, inputs: tuple[Any, ...]) -> Any:
    return jax.lax.fori_loop(0, n, lambda _, carried: step(carried, *inputs), state)
