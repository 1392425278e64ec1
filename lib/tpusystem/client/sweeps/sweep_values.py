"""Parses a sweep's values, combines them, and puts them into a run's command and variables."""

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath
from typing import Any

from tpusystem.api.run import MOST_SWEPT_NAMES
from tpusystem.model.errors import InvalidSpec, listed, quoted

MOST_RUNS = 1000

_NAME = "[A-Za-z_][A-Za-z0-9_.-]{0,62}"
_PLACEHOLDER = re.compile(rf"(?<!\$)\{{({_NAME})\}}")
_ITEM = re.compile(
    r"""\s*(?:"(?P<double>[^"]*)"\s*|'(?P<single>[^']*)'\s*|(?P<plain>[^,]*))(?P<comma>,|\Z)"""
)
_RANGE = re.compile(r"(-?[0-9]{1,18})\.\.(-?[0-9]{1,18})(?:\.\.([0-9]{1,18}))?")
_NUMBER = r"[-+]?(?:[0-9]+(?:\.[0-9]+)?|\.[0-9]+)(?:[eE][-+]?[0-9]+)?"
_LIKE_A_RANGE = re.compile(rf"{_NUMBER}(?:\s*(?:\.\.\.?|…)\s*{_NUMBER}){{1,2}}")
# This matches a range as Slurm, Python, Bash, Rust or plain English would write it.
_FOREIGN_RANGE = re.compile(
    rf"(?:range\s*)?[\[({{]?\s*(?P<first>{_NUMBER})\s*(?:[-\u2013:~]|\.\.[.=<]?|to)\s*(?P<last>{_NUMBER})"
    rf"(?:\s*(?::|%|\.\.)\s*{_NUMBER})?\s*[\])}}]?|range\s*\(\s*(?P<count>[0-9]{{1,18}})\s*\)"
)
_WORD = r"[\w.:/+-]+"
_FOREIGN_COMMA = re.compile(r"[\s;|\uff0c\u3001]+")
_SHELLS = ("sh", "bash", "dash", "zsh", "ash", "ksh")

Point = dict[str, str]


def parse_sweeps(texts: Iterable[str]) -> dict[str, list[str]]:
    """Reads each `NAME=A,B,C` or `NAME=FIRST..LAST[..STEP]`."""
    values: dict[str, list[str]] = {}
    for text in texts:
        name, has_values, rest = text.partition("=")
        if not has_values:
            raise InvalidSpec(f"{quoted(text)} is not a sweep. Write lr=1e-3,3e-4 or seed=0..2.")
        if (name := name.strip()) in values:
            raise InvalidSpec(f"{name} is swept twice. List all of its values at once.")
        values[name] = _at_most_a_sweep(name, _values_in(name, rest))
    return values


def cross(values: Mapping[str, Iterable[object]]) -> list[Point]:
    """Returns every combination. The last name changes fastest."""
    if not 0 < len(values) <= MOST_SWEPT_NAMES:
        raise InvalidSpec(f"A sweep needs 1 to {MOST_SWEPT_NAMES} names, and this has {len(values)}.")
    columns = {}
    for name, given in values.items():
        if not re.fullmatch(_NAME, name):
            raise InvalidSpec(f"{quoted(name)} cannot be swept. A name is letters, digits and `_.-`.")
        if isinstance(given, str | bytes) or not isinstance(given, Iterable):
            raise InvalidSpec(f"The values of {name} must be a list or a range, and are {quoted(given)}.")
        columns[name] = _at_most_a_sweep(name, map(str, given))
    if (count := math.prod(map(len, columns.values()))) > MOST_RUNS:
        sizes = listed(f"{len(column)} of {name}" for name, column in columns.items())
        raise InvalidSpec(f"A sweep may have {MOST_RUNS:,} runs, and {sizes} make {count:,}. Split it.")
    return [dict(zip(columns, point, strict=True)) for point in itertools.product(*columns.values())]


def check_use(fields: Mapping[str, Any], points: Sequence[Point]) -> None:
    """Every name must be used, and no shell may get to read a value."""
    command, setup = fields["command"], fields.get("setup") or ()
    texts = [*command, *setup, *(variable["value"] for variable in fields.get("env") or ())]
    used = {name for text in texts for name in _PLACEHOLDER.findall(text)}
    if unused := [name for name in points[0] if name not in used]:
        raise InvalidSpec(
            f"{listed(unused)} would change nothing. Write {{{unused[0]}}} in the command, "
            "or in the value of a variable."
        )
    scripts = [*_scripts(command), *_scripts(setup)]
    for name in (name for script in scripts for name in _PLACEHOLDER.findall(script)):
        values = (point[name] for point in points if name in point)
        if (odd := next((value for value in values if shlex.quote(value) != value), None)) is not None:
            raise InvalidSpec(
                f"A shell would read the {name} {quoted(odd)} as code. Pass it in a variable instead: "
                f'-e VALUE={{{name}}}, with "$VALUE" in the script.'
            )


def filled_in(fields: Mapping[str, Any], point: Point) -> dict[str, Any]:
    """Replaces the swept names. Other braces stay, and so do braces inside the values."""

    def fill(text: str) -> str:
        return _PLACEHOLDER.sub(lambda found: point.get(found[1], found[0]), text)

    variables = [{**variable, "value": fill(variable["value"])} for variable in fields.get("env") or ()]
    commands = {name: list(map(fill, fields[name])) for name in ("command", "setup") if fields.get(name)}
    return {**fields, **commands, "env": variables or None}


def _at_most_a_sweep(name: str, values: Iterable[str]) -> list[str]:
    taken = list(itertools.islice(values, MOST_RUNS + 1))
    if not 0 < len(taken) <= MOST_RUNS:
        raise InvalidSpec(
            f"A sweep may have 1 to {MOST_RUNS:,} runs, and {name} has {'more' if taken else 'no'} values."
        )
    return taken


def _values_in(name: str, text: str) -> Iterator[str]:
    for item in _ITEM.finditer(text):
        if item["plain"] is None:
            yield item["single"] if item["double"] is None else item["double"]
        else:
            yield from _unquoted(name, item["plain"].strip(), is_alone=item[0] == text and not item["comma"])
        if not item["comma"]:
            return


def _unquoted(name: str, item: str, is_alone: bool) -> Iterator[str]:
    if found := _RANGE.fullmatch(item):
        first, last, step = int(found[1]), int(found[2]), int(found[3] or 1)
        if first <= last and step:
            width = len(found[1]) if found[1].startswith("0") else 0
            return (str(number).zfill(width) for number in range(first, last + 1, step))
    if _LIKE_A_RANGE.fullmatch(item):
        raise InvalidSpec(
            f"{quoted(item)} is no range for {name}. A range is FIRST..LAST or FIRST..LAST..STEP, "
            "upwards and in whole numbers. List other values with commas."
        )
    is_cut = any(item.count(opening) != item.count(closing) for opening, closing in ("()", "[]", "{}"))
    if not item or is_cut or item[0] in "\"'":
        raise InvalidSpec(
            f"{name} has {f'the value {quoted(item)}' if item else 'an empty value'}. "
            "Commas separate values: "
            f"""put one that is empty or has a comma in quotes, as in '{name}="[1,2]","[3,4]"'."""
        )
    if meant := _as_range(item, is_alone):
        kind, advice = "range", f"Write {name}={meant}, which includes both ends"
    elif meant := _as_list(item, is_alone):
        kind, advice = "list", f"Write {quoted(f'{name}={meant}')}"
    else:
        return iter([item])
    as_one = quoted(f'{name}="{item}"')
    raise InvalidSpec(
        f"{quoted(item)} looks like a {kind}, but would be one value of {name}. {advice}. "
        f"If it is one value, put it in quotes: {as_one}."
    )


def _as_range(item: str, is_alone: bool) -> str | None:
    """Suggests our spelling of a range. In a list only rising pairs count: 16:9 and 2025-01 are values."""
    if not (found := _FOREIGN_RANGE.fullmatch(item)):
        return None
    if found["count"]:
        return f"0..{max(int(found['count']) - 1, 0)}"
    ends = found["first"], found["last"]
    if float(ends[0]) >= float(ends[1]) and not is_alone:
        return None
    is_plain = len(re.findall(_NUMBER, item)) == 2 and _RANGE.fullmatch("..".join(ends))
    return "..".join(sorted(ends, key=int)) if is_plain else "FIRST..LAST[..STEP] in whole numbers"


def _as_list(item: str, is_alone: bool) -> str | None:
    """Suggests our spelling of a list. Beside other values only numbers count, as words may be a phrase."""
    parts = _FOREIGN_COMMA.split(item.strip("[](){} "))
    is_suspect = all(re.fullmatch(_WORD if is_alone else _NUMBER, part) for part in parts)
    return ",".join(parts) if len(parts) > 1 and is_suspect else None


def _scripts(command: Sequence[str]) -> Iterator[str]:
    """Yields the scripts that the command passes to a shell with -c."""
    for at, word in enumerate(command):
        if PurePosixPath(word).name in _SHELLS:
            rest = command[at + 1 :]
            flag = next((n for n, one in enumerate(rest) if re.fullmatch("-[a-zA-Z]*c[a-zA-Z]*", one)), None)
            after = () if flag is None else rest[flag + 1 :]
            yield from itertools.islice((one for one in after if not one.startswith(("-", "+"))), 1)
