"""The options that `python` and `kernel install` share."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from tpusystem_cli.options.common import duration

IdleTimeout = Annotated[
    int | None, duration("--idle-timeout", "Free the system after this long without a cell. By default, 30m.")
]
NoFiles = Annotated[bool, typer.Option("--no-files", help="Send nothing but what --include names.")]
Include = Annotated[
    list[str] | None,
    typer.Option(metavar="PATH", help="Send this path or glob even if it is ignored. Repeatable."),
]
Exclude = Annotated[
    list[str] | None,
    typer.Option(metavar="GLOB", help="Leave out what matches, as in .gitignore. Repeatable."),
]
Requirements = Annotated[
    str | None, typer.Option("--requirements", "-r", metavar="FILE", help="Have pip install these first.")
]
Secret = Annotated[
    list[str] | None,
    typer.Option(
        metavar="KEY", help="A hidden variable: yours, or else the system's shared one. Repeatable."
    ),
]


def session_options(given: Mapping[str, Any]) -> dict[str, Any]:
    """From a command's parameters, for `Client.session`."""
    if given["idle_timeout"] == 0:
        raise typer.BadParameter("A session must end some time. Give --idle-timeout a duration such as 8h.")
    options = {
        "idle_seconds": given["idle_timeout"],
        "include": given["include"],
        "exclude": given["exclude"],
        "requirements": given["requirements"] and os.path.relpath(given["requirements"]),
        "secrets": given["secret"],
    }
    return {name: value for name, value in options.items() if value}
