"""The options of `run` for the queue and for sweeps."""

from typing import Annotated, Any

import typer

_QUEUE = "The queue"
_SWEEP = "Sweeps"


def _option(name: str, panel: str, help: str, **more: Any) -> object:
    return typer.Option(name, help=help, rich_help_panel=panel, **more)


On = Annotated[
    str | None,
    _option(
        "--on", _QUEUE, "In place of NAME: any system with these labels, such as team=a.", metavar="LABELS"
    ),
]
Priority = Annotated[int | None, _option("--priority", _QUEUE, "Higher goes first. By default, 0.")]
Preemptible = Annotated[
    bool, _option("--preemptible", _QUEUE, "A higher priority may interrupt it. It starts again later.")
]
Labels = Annotated[
    list[str] | None,
    _option("--label", _QUEUE, "A label of the run, for -l and `usage`. Repeatable.", metavar="KEY=VALUE"),
]
Sweeps = Annotated[
    list[str] | None,
    _option(
        "--sweep",
        _SWEEP,
        "One run for each value, in place of {NAME}: lr=1e-3,3e-4 or seed=0..2. Several are crossed.",
        metavar="NAME=VALUES",
    ),
]
MaxParallel = Annotated[
    int | None, _option("--max-parallel", _SWEEP, "Use at most this many systems.", min=1)
]
Sort = Annotated[
    str | None,
    _option("--sort", _SWEEP, "Sort by a reported number; with -, highest first.", metavar="[-]NAME"),
]
