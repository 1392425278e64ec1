"""What a Primed program begins by importing. The supervisor primes the next interpreter with it."""

import json
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

from tpusystem.model.reports import FIRST_IMPORTS_LIMIT

WarningFilter = tuple[str, str, str, str, int]
"""The arguments of `warnings.filterwarnings`, with the name of a built-in category."""


class Step(NamedTuple):
    """One import, and what the program's code changes just before it."""

    module: str
    variables: tuple[tuple[str, str | None], ...] = ()
    """Only values that are constants of its code, so none of the run's variables or secrets."""
    jax_options: tuple[tuple[str, bool], ...] = ()
    warning_filters: tuple[WarningFilter, ...] = ()


def encoded(steps: Iterable[Step]) -> str:
    """A line for each of the first steps that fit into a report."""
    text = ""
    for step in steps:
        line = json.dumps(step if any(step[1:]) else step[:1], separators=(",", ":")) + "\n"
        if len(text) + len(line) > FIRST_IMPORTS_LIMIT:
            break
        text += line
    return text


def decoded(text: str) -> tuple[Step, ...]:
    """The steps before the first line that is none. Another pod wrote them, and may have masked a secret."""
    steps = []
    with suppress(ValueError, TypeError, RecursionError):
        for line in text.splitlines():
            module, *changes = json.loads(line)
            if not isinstance(module, str):
                break
            steps.append(Step(module, *(tuple(map(tuple, kind)) for kind in changes)))
    return tuple(steps)
