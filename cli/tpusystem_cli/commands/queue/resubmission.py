"""What `rerun` and `resume` share: their options, and following the runs that they submit."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated

import typer

from tpusystem.client.client import Client
from tpusystem.client.runs.run import Run
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, emit, emit_list
from tpusystem_cli.console.interrupts import interrupting_on_termination
from tpusystem_cli.console.progress import upload_progress
from tpusystem_cli.follow import sweep_status
from tpusystem_cli.follow.cancelling import cancelling_on_interrupt
from tpusystem_cli.follow.exit_codes import exit_code
from tpusystem_cli.follow.run_output import RunOutput
from tpusystem_cli.options.common import Output, RunSelector, Sort, require_name_or_selector
from tpusystem_cli.options.name_completion import run_and_system_names

EndedRun = Annotated[
    str | None,
    typer.Argument(
        metavar="RUN", help="A run that has ended. Leave it out with -l.", autocompletion=run_and_system_names
    ),
]


@dataclass(frozen=True)
class ResubmitOptions:
    selector: RunSelector = None
    cancelled: Annotated[
        bool, typer.Option("--cancelled", help="With -l, take the cancelled runs as well as the failed ones.")
    ] = False
    new_code: Annotated[
        bool, typer.Option("--new-code", help="Send the current folder instead of using the run's old code.")
    ] = False
    include: Annotated[
        list[str] | None,
        typer.Option(metavar="PATH", help="With --new-code, add to the original run's --include."),
    ] = None
    exclude: Annotated[
        list[str] | None,
        typer.Option(metavar="GLOB", help="With --new-code, add to the original run's --exclude."),
    ] = None
    detach: Annotated[
        bool,
        typer.Option("--detach", "-d", help="Print the names of the new runs and return without waiting."),
    ] = False
    sort: Sort = None
    output: Output = None

    def check(self, name: str | None) -> None:
        require_name_or_selector(name, self.selector)
        if (self.include or self.exclude) and not self.new_code:
            raise typer.BadParameter(
                "--include and --exclude choose from the current folder: add --new-code."
            )


def resubmit(
    client: Client,
    submit: Callable[..., list[Run]],
    name: str | None,
    options: ResubmitOptions,
    describe: Callable[[list[Run]], str],
) -> None:
    """`submit` is the client's `rerun` or `resume`, and `describe` says what its new runs start from."""
    old = client.select(options.selector or "") if name is None else client.runs.get(name)
    if isinstance(old, RunSet):
        old.require()
    client.runs.upload_bar = upload_progress
    with interrupting_on_termination():
        new = submit(
            old,
            cancelled_too=options.cancelled,
            directory="." if options.new_code else None,
            include=options.include or (),
            exclude=options.exclude or (),
        )
    sort, output = options.sort, options.output
    if new:
        terminal.note(describe(new))
    if options.detach or not new:
        _print_created(new, output)
    elif isinstance(old, RunSet):
        # Ctrl-C leaves the runs alone here: the labels may also select others, and other people's.
        sweep_status.watch_until_ended(old, sort)
        raise typer.Exit(sweep_status.show_results(old, sort, output))
    else:
        with cancelling_on_interrupt(new[0]):
            status = RunOutput(new[0], None, output is not None).show()
        if output:
            emit(new[0].resource, output)
        raise typer.Exit(exit_code(status))


def _print_created(new: list[Run], output: Format | None) -> None:
    if output:
        emit_list((run.resource for run in new), output)
    elif new:
        terminal.say("\n".join(run.name for run in new))
    else:
        terminal.note("None of these runs has failed. --cancelled takes the cancelled ones too.")
