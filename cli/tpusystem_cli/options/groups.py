"""Lets a command take a dataclass of options as one parameter, where Typer wants one for each option."""

import functools
import inspect
from collections.abc import Callable, Iterator, Mapping
from dataclasses import is_dataclass
from typing import Annotated, Any, get_args, get_origin

from pydantic import BaseModel


class Without:
    """In `Annotated[Group, Without("a")]`, it names the options of a group that a command does not offer."""

    def __init__(self, *names: str) -> None:
        self.names = names


def with_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command as Typer sees it: each dataclass among its parameters is replaced by that class's fields.

    Groups may hold groups. --help lists a panel's options in the order of their declaration.
    """

    @functools.wraps(command)
    def flat_command(**values: Any) -> None:
        _call(command, values)

    parameters = [one.replace(kind=one.KEYWORD_ONLY) for one in _flatten(command)]
    vars(flat_command)["__signature__"] = inspect.Signature(parameters)
    flat_command.__annotations__ = {one.name: one.annotation for one in parameters}
    return flat_command


def given_fields(group: object, spec: type[BaseModel]) -> dict[str, Any]:
    """The group's options that were given and that are named after a field of the spec."""
    return {
        name: value
        for name, value in vars(group).items()
        if name in spec.model_fields and value not in (None, (), []) and not is_dataclass(value)
    }


def _flatten(target: Any, left_out: tuple[str, ...] = ()) -> Iterator[inspect.Parameter]:
    for parameter in _parameters(target, left_out):
        if group := _group_of(parameter):
            yield from _flatten(*group)
        else:
            yield parameter


def _call(target: Any, values: Mapping[str, Any], left_out: tuple[str, ...] = ()) -> Any:
    arguments = {
        one.name: _call(group[0], values, group[1]) if (group := _group_of(one)) else values[one.name]
        for one in _parameters(target, left_out)
    }
    return target(**arguments)


def _parameters(target: Any, left_out: tuple[str, ...]) -> list[inspect.Parameter]:
    return [one for one in inspect.signature(target).parameters.values() if one.name not in left_out]


def _group_of(parameter: inspect.Parameter) -> tuple[Any, tuple[str, ...]] | None:
    """Its dataclass and the options to leave out, or None if it is a plain option."""
    hint = parameter.annotation
    kind, *extras = get_args(hint) if get_origin(hint) is Annotated else (hint,)
    if not is_dataclass(kind):
        return None
    return kind, tuple(name for extra in extras if isinstance(extra, Without) for name in extra.names)
