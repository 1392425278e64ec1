"""Options and arguments that several commands share."""

import os
from collections.abc import Iterable
from typing import Annotated

import typer

from tpusystem.api.selectors import check_labels
from tpusystem_cli.console.formats import Format
from tpusystem_cli.options.durations import seconds
from tpusystem_cli.options.name_completion import run_and_system_names, system_names


def label_pairs(texts: Iterable[str] | None) -> dict[str, str]:
    pairs = {}
    for text in (part for whole in texts or () for part in whole.split(",")):
        key, has_value, value = text.strip().partition("=")
        if not has_value:
            raise typer.BadParameter(f"{text!r} is not a label. Write KEY=VALUE.")
        pairs[key] = value
    check_labels(pairs)
    return pairs


def require_name_or_selector(name: str | None, selector: str | None) -> None:
    if (name is None) == (selector is None):
        raise typer.BadParameter("Give either a name, or -l with the runs' labels.")


def sent_path(path: str) -> str:
    """Returns the path that a file of the current folder has on the workers."""
    try:
        return os.path.relpath(path).replace(os.sep, "/")
    except ValueError:  # It is on another drive of Windows.
        raise typer.BadParameter(f"{path} is not in the current folder, so it would not be sent.") from None


def duration(name: str, help: str, panel: str | None = None) -> object:
    return typer.Option(name, parser=seconds, metavar="DURATION", help=help, rich_help_panel=panel)


Output = Annotated[
    Format | None,
    typer.Option(
        "--output", "-o", case_sensitive=False, metavar="FORMAT", help="Print the result as json or yaml."
    ),
]
Timeout = Annotated[int | None, duration("--timeout", "Stop waiting after this long, such as 30s or 10m.")]
DashboardPort = Annotated[
    int,
    typer.Option(
        min=0,
        max=65535,
        show_default=False,
        metavar="PORT",
        help="The dashboard's local port. The default is any free one.",
    ),
]
Browser = Annotated[
    bool, typer.Option(help="Open the dashboard in your browser (the default), or only print its address.")
]
Wait = Annotated[bool, typer.Option(help="Wait until it is done (the default), or return at once.")]
Workers = Annotated[
    str | None,
    typer.Option(
        "--workers",
        metavar="IDS",
        help="Show the output of these workers: all, or ids such as 0,2-3. The default is JAX process 0.",
    ),
]
Worker = Annotated[
    str | None,
    typer.Option(
        "--worker",
        metavar="ID",
        help="The worker, such as 2, or 1/2 for worker 2 of slice 1. The default is that of JAX process 0.",
    ),
]
RunSelector = Annotated[
    str | None,
    typer.Option(
        "--selector", "-l", metavar="LABELS", help="Choose all runs that have these labels, such as team=a."
    ),
]
Sort = Annotated[
    str | None,
    typer.Option(
        "--sort",
        metavar="METRIC",
        help="Sort by a number that the runs report, lowest first. Write `--sort=-METRIC` for highest first.",
    ),
]

SystemName = Annotated[
    str, typer.Argument(metavar="NAME", help="The name of the system.", autocompletion=system_names)
]
RunOrSystemName = Annotated[
    str,
    typer.Argument(
        metavar="NAME",
        help="A run. A system's name stands for its active or latest run.",
        autocompletion=run_and_system_names,
    ),
]
RunNameUnlessSelected = Annotated[
    str | None,
    typer.Argument(
        metavar="NAME",
        help="A run. A system's name stands for its active or latest run. Leave it out with -l.",
        autocompletion=run_and_system_names,
    ),
]
