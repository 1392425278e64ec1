"""What a Primed program begins by importing. It writes that down, and the agent primes the next with it."""

# ruff: noqa: PTH108, PTH123
# Importing pathlib would change what the program finds imported.

import os
from contextlib import suppress
from typing import NamedTuple

_FILE = "imports"
_MOST_BYTES = 1 << 20

WarningFilter = tuple[str, str, str, str, int]
"""The arguments of `warnings.filterwarnings`, with the name of a built-in category."""


class Step(NamedTuple):
    """One import, and what the program's code changes just before it."""

    module: str
    variables: tuple[tuple[str, str | None], ...] = ()
    """Only values that are constants of its code, so none of the run's variables or secrets."""
    jax_options: tuple[tuple[str, bool], ...] = ()
    warning_filters: tuple[WarningFilter, ...] = ()


class Learnt(NamedTuple):
    steps: tuple[Step, ...]
    end: str | None
    """Why no later import can be primed, once that is known. Follows "because"."""


def append(folder: str, entry: Step | str) -> None:
    """A string is the end."""
    with suppress(OSError), open(f"{folder}/{_FILE}", "ab") as file:
        file.write(ascii(entry if isinstance(entry, str) else tuple(entry)).encode() + b"\n")


def read(folder: os.PathLike[str]) -> Learnt:
    # Not at the top: a program imports this module too.
    from ast import literal_eval

    with suppress(OSError, SyntaxError, TypeError, ValueError), open(f"{folder}/{_FILE}", "rb") as file:
        *whole_lines, _ = file.read(_MOST_BYTES).split(b"\n")
        entries = [literal_eval(line.decode()) for line in whole_lines]
        end = entries.pop() if entries and isinstance(entries[-1], str) else None
        return Learnt(tuple(Step(*entry) for entry in entries), end)
    return Learnt((), None)


def forget(folder: os.PathLike[str]) -> None:
    with suppress(FileNotFoundError):
        os.unlink(f"{folder}/{_FILE}")
