"""The options that `python` and `kernel install` share."""

import os
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from tpusystem_cli.options.common import duration


@dataclass(frozen=True)
class SessionOptions:
    idle_timeout: Annotated[
        int | None,
        duration("--idle-timeout", "Free the system after this long without a cell. By default, 30m."),
    ] = None
    no_files: Annotated[bool, typer.Option("--no-files", help="Send nothing but what --include names.")] = (
        False
    )
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Send this path or glob even if it is ignored. Repeatable."),
    ] = None
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="Leave out what matches, as in .gitignore. Repeatable."),
    ] = None
    requirements: Annotated[
        str | None, typer.Option("--requirements", "-r", metavar="FILE", help="Have pip install these first.")
    ] = None
    secrets: Annotated[
        list[str] | None,
        typer.Option(
            "--secret",
            metavar="KEY",
            help="A hidden variable: yours, or else the system's shared one. Repeatable.",
        ),
    ] = None

    def keywords(self) -> dict[str, Any]:
        """The arguments for `Client.session` that were given."""
        if self.idle_timeout == 0:
            raise typer.BadParameter(
                "A session must end some time. Give --idle-timeout a duration such as 8h."
            )
        keywords = {
            "idle_seconds": self.idle_timeout,
            "include": self.include,
            "exclude": self.exclude,
            "requirements": self.requirements and os.path.relpath(self.requirements),
            "secrets": self.secrets,
        }
        return {name: value for name, value in keywords.items() if value}
