"""The flags that `[tool.tpusystem.run]` in the current folder's pyproject.toml gives to `run`."""

import difflib
import shlex
from collections.abc import Iterator, Mapping
from itertools import permutations
from pathlib import Path
from typing import Any

import tomllib

from tpusystem.model.errors import InvalidSpec, quoted
from tpusystem.model.requirements import PYPROJECT
from tpusystem_cli.console import terminal
from tpusystem_cli.options.trailing_command import TrailingCommand

_TABLE = "[tool.tpusystem.run]"
# A kubeconfig can run a program, and a project may come from anybody.
_OF_A_PERSON = ("kubeconfig", "context", "namespace", "no-defaults", "help")
_ALTERNATIVES = ({"warm", "primed", "fresh"}, {"on", "rm"})


class CommandWithProjectDefaults(TrailingCommand):
    """They go in front of the typed flags, so that a typed value wins and a repeatable flag adds to them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        own = args[: args.index("--")] if "--" in args else args
        is_wanted = not (ctx.resilient_parsing or {"--no-defaults", "--help", "-h"} & set(own))
        if is_wanted and (table := _read_table(Path(PYPROJECT))):
            options = {flag[2:]: one for one in self.params for flag in one.opts if flag.startswith("--")}
            typed = self.make_parser(ctx).parse_args(list(own))[0]
            if words := list(_as_words(_without_overruled(table, typed, "--" in args), options)):
                terminal.note(terminal.one_line(f"From {PYPROJECT}: {shlex.join(words)}"))
                args = [*words, *args]
        return super().parse_args(ctx, args)


def _read_table(path: Path) -> Mapping[str, Any]:
    try:
        content = path.read_bytes() if path.is_file() else b""
        is_ours = b"tpusystem" in content.replace(b"\0", b"")
        tools = tomllib.loads(content.decode("utf-8-sig")).get("tool") if is_ours else None
    except (OSError, ValueError) as error:
        raise InvalidSpec(
            f"{path} cannot be read: {error}. To go on without it, add --no-defaults."
        ) from None
    ours = tools.get("tpusystem", {}) if isinstance(tools, dict) else {}
    if not (isinstance(ours, dict) and ours.keys() <= {"run"} and isinstance(ours.get("run", {}), dict)):
        raise InvalidSpec(f"In {path}, [tool.tpusystem] can hold only the table {_TABLE}.")
    return dict(ours.get("run", {}))


def _without_overruled(
    table: Mapping[str, Any], typed: Mapping[str, Any], has_dashes: bool
) -> dict[str, Any]:
    overruled = {
        key
        for group in _ALTERNATIVES
        for key, other in permutations(group, 2)
        if typed.get(other) is True or isinstance(typed.get(other), str)
    }
    names_a_system = has_dashes and isinstance(typed.get("words"), tuple | list) and typed["words"]
    overruled |= {"on"} if names_a_system else set()
    return {key: value for key, value in table.items() if key not in overruled}


def _as_words(table: Mapping[str, Any], options: Mapping[str, Any]) -> Iterator[str]:
    for key, value in table.items():
        start = f"{_TABLE} in {PYPROJECT} has {quoted(key)}"
        if key in _OF_A_PERSON:
            raise InvalidSpec(f"{start}, which only the command line can give. Remove it.")
        if key not in options:
            near = difflib.get_close_matches(key, options.keys() - _OF_A_PERSON, n=1)
            advice = f"Did you mean {near[0]}?" if near else "`kubectl tpu run --help` lists them."
            raise InvalidSpec(f"{start}, which is no flag of `run`. {advice}")
        option = options[key]
        if option.is_flag:
            if not isinstance(value, bool):
                raise InvalidSpec(f"{start}, which must be true or false.")
            yield from [f"--{key}"] * value
        else:
            yield from (f"--{key}={text}" for text in _texts(value, option.multiple, start))


def _texts(value: Any, is_repeatable: bool, start: str) -> list[str]:
    pairs = is_repeatable and isinstance(value, dict)
    values = (
        list(value.values()) if pairs else value if is_repeatable and isinstance(value, list) else [value]
    )
    if not all(type(one) in (str, int, float) for one in values):
        raise InvalidSpec(
            f"{start}, which takes {'strings and numbers' if is_repeatable else 'a string or a number'}."
        )
    return [f"{name}={one}" for name, one in value.items()] if pairs else list(map(str, values))
