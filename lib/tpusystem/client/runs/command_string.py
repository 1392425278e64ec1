"""Splits a command that was given as one string. Shell syntax in it raises an error or a warning."""

import re
import shlex
import warnings

from tpusystem.client.errors import ClusterWarning
from tpusystem.model.errors import InvalidSpec, quoted

_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
# `>=` and `<=` are left alone: they belong to version ranges, not to redirections.
_NEEDS_A_SHELL = re.compile(r"[|&;`]+|[<>]+(?![=<>])|\$[\w{(]\w*|\A[A-Za-z_]\w*=", re.ASCII)
# Programs also take these literally, as patterns, paths and arguments spread over several lines.
_MAY_NEED_A_SHELL = re.compile(r"[*\n]|(?<!\S)[~#]")


def split_command(command: str, flag: str | None = None) -> list[str]:
    """Raises `InvalidSpec` for syntax that needs a shell. `flag` is the option that gave the command."""
    name = flag or "the command"
    try:
        words = shlex.split(command)
    except ValueError as error:
        raise InvalidSpec(
            f"{name.capitalize()} {quoted(command)} cannot be split into words: {error}."
        ) from None
    unquoted = _QUOTED.sub("''", command).strip()
    if flag:
        advice = f"""For a shell, write {flag} "sh -c '...'". To hand it to the program as it is, quote it."""
    else:
        advice = (
            f"For a shell, pass ['sh', '-c', {quoted(command, 200)}]. "
            "To hand it to the program as it is, quote it or pass a list of words."
        )
    if found := _NEEDS_A_SHELL.search(unquoted):
        raise InvalidSpec(
            f"{name.capitalize()} has the shell syntax {found[0]!r}, but no shell reads it. {advice}"
        )
    if found := _MAY_NEED_A_SHELL.search(unquoted):
        message = f"No shell reads {name}, so its {found[0]!r} has no special meaning. {advice}"
        warnings.warn(message, ClusterWarning, stacklevel=3)
    return words
