"""What a Primed program begins by importing. The supervisor primes the next interpreter with it."""

from typing import NamedTuple

WarningFilter = tuple[str, str, str, str, int]
"""The arguments of `warnings.filterwarnings`, with the name of a built-in category."""


class Step(NamedTuple):
    """One import, and what the program's code changes just before it."""

    module: str
    variables: tuple[tuple[str, str | None], ...] = ()
    """Only values that are constants of its code, so none of the run's variables or secrets."""
    jax_options: tuple[tuple[str, bool], ...] = ()
    warning_filters: tuple[WarningFilter, ...] = ()
