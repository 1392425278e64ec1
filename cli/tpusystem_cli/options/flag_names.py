"""Rewrites an error about a field of a spec, so that it names the flag that set the field."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pydantic.alias_generators import to_snake

from tpusystem.client.systems.field_names import InvalidField, renamed
from tpusystem.model.errors import InvalidSpec

# Any other parameter has the name of its field.
_PARAMETERS = {
    "system_selector": "on",
    "session.idle_seconds": "idle_timeout",
    "sweep.max_parallel": "max_parallel",
    "serve.port": "serve",
    "serve.readiness_path": "readiness_path",
}
_ARGUMENTS = {"command": "The command", "system": "The system's name"}


@contextmanager
def errors_naming_flags(group: Any, ctx: Any) -> Iterator[None]:
    try:
        yield
    except InvalidField as error:
        flags = _flags_of(group.get_command(ctx, ctx.invoked_subcommand))

        def flag_for(field: str, within: str) -> str | None:
            field, within = to_snake(field), re.sub(r"\[\d+\]", "", within)
            if flag := flags.get(_PARAMETERS.get(to_snake(field + within), "")):
                return flag
            flag = flags.get(_PARAMETERS.get(field, field)) or _ARGUMENTS.get(field)
            return flag and (f"{flag}'s {within.lstrip('.')}" if within else flag)

        raise InvalidSpec(renamed(error.for_a_manifest, flag_for)) from None


def _flags_of(command: Any) -> dict[str, str]:
    """Each parameter's long flag, by the parameter's name."""
    return {one.name: one.opts[0] for one in command.params if one.opts[0].startswith("--")}
