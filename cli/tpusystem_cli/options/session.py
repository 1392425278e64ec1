"""The options that `python` and `kernel install` share."""

from dataclasses import dataclass
from typing import Annotated, Any

import typer

from tpusystem_cli.options.common import duration, sent_path


@dataclass(frozen=True)
class SessionOptions:
    idle_timeout: Annotated[
        int | None,
        duration("--idle-timeout", "End the session after this long without a cell. The default is 30m."),
    ] = None
    no_files: Annotated[
        bool, typer.Option("--no-files", help="Send only the files that --include names.")
    ] = False
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="Send this path or glob even if Git or .tpuignore ignores it."),
    ] = None
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            metavar="GLOB", help="Do not send files that match this pattern, written as in .gitignore."
        ),
    ] = None
    requirements: Annotated[
        str | None,
        typer.Option(
            "--requirements",
            "-r",
            metavar="FILE",
            help="Install the packages that this file lists before the session starts.",
        ),
    ] = None
    secrets: Annotated[
        list[str] | None,
        typer.Option(
            "--secret",
            metavar="KEY",
            help="Pass a secret variable. The value comes from your environment, or else from the "
            "system's shared secrets.",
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
            "requirements": self.requirements and sent_path(self.requirements),
            "secrets": self.secrets,
        }
        return {name: value for name, value in keywords.items() if value}
