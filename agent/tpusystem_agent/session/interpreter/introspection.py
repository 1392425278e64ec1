"""Completion and help. Only process 0 is asked, so no property is read: it might launch a computation."""

import builtins
import contextlib
import inspect
import keyword
import re
from types import MemberDescriptorType, ModuleType
from typing import Any

_DOTTED_NAME_AT_THE_END = re.compile(r"(?<![\w.)\]'\"])[\w.]*\Z")
_MOST_COMPLETIONS = 2000
_LONGEST_HELP = 100_000
_MISSING = object()


def complete(names: dict[str, Any], before_the_cursor: str, _detailed: bool = False) -> list[str]:
    """What can take the place of the last word."""
    if not (match := _DOTTED_NAME_AT_THE_END.search(before_the_cursor[-1000:])):
        return []
    owner, dot, start = match[0].rpartition(".")
    if not dot:
        words = {*names, *vars(builtins), *keyword.kwlist}
    else:
        value = _look_up(names, owner)
        words = set() if value is _MISSING else set(dir(value))
    found = (word for word in words if word.startswith(start) and (start or not word.startswith("_")))
    return sorted(found)[:_MOST_COMPLETIONS]


def describe(names: dict[str, Any], dotted_name: str, detailed: bool) -> str:
    """Empty for a name that is not known."""
    if (value := _look_up(names, dotted_name)) is _MISSING:
        return ""
    lines = [f"Type: {type(value).__name__}"]
    with contextlib.suppress(TypeError, ValueError):
        lines.append(f"Signature: {dotted_name}{inspect.signature(value)}")
    if (
        type(value).__module__.startswith(("jax", "numpy"))
        and hasattr(value, "shape")
        and not callable(value)
    ):
        lines.append(f"Shape: {value.dtype}{list(value.shape)}")
        lines += [f"Sharding: {value.sharding}"] if hasattr(value, "sharding") else []
    text = inspect.getdoc(value)
    with contextlib.suppress(OSError, TypeError):
        text = inspect.getsource(value) if detailed else text
    return "\n".join([*lines, "", text or ""]).strip()[:_LONGEST_HELP]


def _look_up(names: dict[str, Any], dotted_name: str) -> Any:
    first, *attributes = dotted_name.split(".")
    value = names.get(first, vars(builtins).get(first, _MISSING))
    for attribute in attributes:
        if value is _MISSING:
            break
        static = inspect.getattr_static(value, attribute, _MISSING)
        is_plain = isinstance(static, MemberDescriptorType | classmethod) or callable(static)
        if isinstance(value, ModuleType) or is_plain:
            value = getattr(value, attribute, _MISSING)
        else:
            value = _MISSING if hasattr(type(static), "__get__") else static
    return value
