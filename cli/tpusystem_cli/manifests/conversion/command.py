"""The kubelet expands `$(NAME)` in a container's command, and nothing expands a run's."""

import re
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tpusystem.model.errors import InvalidSpec

_REFERENCE = re.compile(r"\$(?:\$|\(([^)]*)\))")
_SHELL_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_LONGEST_VALUE = 100_000


@dataclass(frozen=True)
class _Later:
    """A variable whose value only the pod knows."""

    name: str
    may_be_unset: bool


def references(text: str) -> set[str]:
    return {match[1] for match in _REFERENCE.finditer(text) if match[1]}


def value_of(text: str, variables: Mapping[str, str | None], has_others: bool) -> str | None:
    """None if it depends on a variable whose value is None, or perhaps on one of the others."""
    parts = list(_parts(text, variables, has_others))
    known = [part for part in parts if isinstance(part, str)]
    # Variables that double each other would fill the memory.
    return "".join(known) if len(known) == len(parts) and sum(map(len, known)) <= _LONGEST_VALUE else None


def expanded(words: Sequence[str], variables: Mapping[str, str | None], has_others: bool) -> list[str]:
    """What cannot be known now is left to a shell, which replaces itself with the program."""
    values = [value_of(word, variables, has_others) for word in words]
    if None not in values:
        return [value or "" for value in values]
    quoted = ("".join(map(_for_a_shell, _parts(word, variables, has_others))) or "''" for word in words)
    return ["sh", "-c", f"exec {' '.join(quoted)}"]


def _parts(text: str, variables: Mapping[str, str | None], has_others: bool) -> Iterator[str | _Later]:
    position = 0
    for match in _REFERENCE.finditer(text):
        yield text[position : match.start()]
        position, name = match.end(), match[1]
        if name is None:
            yield "$"
        elif name in variables:
            value = variables[name]
            yield _Later(name, may_be_unset=False) if value is None else value
        elif has_others and _SHELL_NAME.fullmatch(name):
            yield _Later(name, may_be_unset=True)
        else:
            yield match[0]
    yield text[position:]


def _for_a_shell(part: str | _Later) -> str:
    if isinstance(part, str):
        return part and shlex.quote(part)
    if not _SHELL_NAME.fullmatch(part.name):
        raise InvalidSpec(f"A shell cannot read the variable {part.name}, which the command uses. Rename it.")
    return f'"${{{part.name}-\\$({part.name})}}"' if part.may_be_unset else f'"${part.name}"'
