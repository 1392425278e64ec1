"""Reads what JAX knows of an executable's Python function: its name, and its arrays' paths in their trees."""

import contextlib
import inspect
import sys
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import jax

from tpusystem.model.observations import NAME_LIMIT
from tpusystem_agent.injected.findings.plans import Signature

_PMAP = "jax._src.pmap"
_LIBRARIES = ("/jax/_src/", "/jax/experimental/", "/orbax/", "/tpusystem/program/", "/tpusystem_agent/")


def of(debug_info: Any) -> Signature | None:
    """None for JAX's own operations, and those of checkpoints. Call it during the function's launch."""
    name, _, source = str(debug_info.func_src_info).partition(" at ")
    paths = debug_info.result_paths
    outputs = [path or "result" for path in paths] if isinstance(paths, tuple) else []
    signature = Signature(name[:NAME_LIMIT], _short(name, source), debug_info.arg_names or (), outputs)
    if "/jax/_src/pmap.py" in source:
        return _of_the_mapped_function(replace(signature, is_pmap=True))
    return None if any(library in source for library in _LIBRARIES) else signature


def _of_the_mapped_function(signature: Signature) -> Signature | None:
    """pmap compiles a wrapper with flat arguments. The program's function is in its caller's closure."""
    frame = sys._getframe()
    while frame.f_back and (frame.f_globals.get("__name__"), frame.f_code.co_name) != (_PMAP, "wrapped"):
        frame = frame.f_back
    try:
        call = frame.f_locals
        closure = inspect.getclosurevars(call["infer_params"]).nonlocals
        function = closure["fun"] if "fun" in closure else closure["wrapped_fun"].f
    except (AttributeError, KeyError):
        return None
    bare = inspect.unwrap(getattr(function, "func", function))
    name, code = str(getattr(bare, "__name__", "pmap"))[:NAME_LIMIT], getattr(bare, "__code__", None)
    source = _short(name, f"{code.co_filename}:{code.co_firstlineno}" if code else "")
    with contextlib.suppress(TypeError, ValueError):
        paths = _paths(function, call["args"], call["kwargs"], closure["static_broadcasted_tuple"])
        signature = replace(signature, inputs=paths) if len(paths) == len(signature.inputs) else signature
    return replace(signature, name=name, source=source)


def _paths(
    function: Any, arguments: Sequence[Any], options: dict[str, Any], static: Sequence[int]
) -> list[str]:
    names = [*inspect.signature(function).parameters, *(f"argument {n}" for n in range(len(arguments)))]
    named = [(names[number], one) for number, one in enumerate(arguments) if number not in static]
    return [
        name + jax.tree_util.keystr(path)
        for name, tree in [*named, *sorted(options.items())]
        for path, _ in jax.tree_util.tree_leaves_with_path(tree)
    ]


def _short(name: str, source: str) -> str:
    """Without the folder, which need not be the same on every host."""
    return f"{name} at {source.rpartition('/')[2]}"
