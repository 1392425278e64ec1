"""Finds a function's code again after another version of Python has compiled its source."""

from collections.abc import Iterator, Sequence
from types import CodeType


def place_of(code: CodeType) -> list[object]:
    """Identifies a function in its file. The free variables must match for a closure's cells to fit."""
    return [code.co_name, code.co_firstlineno, code.co_freevars, code.co_varnames[: code.co_argcount]]


def at(module: CodeType, place: Sequence[object]) -> list[CodeType]:
    return [code for code in _within(module) if place_of(code) == list(place)]


def _within(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _within(constant)
