"""`tpusystem exec`."""

import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from tpusystem.client.pod_exec import commands
from tpusystem.client.systems.workers import Selection
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.worker_ranges import as_ranges
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.streams import Passthrough, warn_of_unread_input
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output
from tpusystem_cli.options.name_completion import run_and_system_names
from tpusystem_cli.options.trailing_command import COMMAND, TrailingCommand

COMMAND_CLASS = TrailingCommand

_LONGEST_INPUT = 16 << 20


def exec(
    ctx: typer.Context,
    words: Annotated[
        list[str],
        typer.Argument(
            metavar="NAME -- COMMAND",
            help="A run or a system, and the command to run.",
            autocompletion=run_and_system_names,
        ),
    ],
    workers: Annotated[
        str | None,
        typer.Option(
            metavar="IDS",
            help="Run on these workers: all, or ids such as 0,2-3. The default is that of JAX process 0.",
        ),
    ] = None,
    stdin: Annotated[
        bool, typer.Option("--stdin", "-i", help="Pass your standard input to the command.")
    ] = False,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Run a command on a worker immediately, without waiting in the queue.

    The command starts in the run's folder, alongside any program that is running. `exec` exits with the
    command's exit code.

    Examples:
        # List the files of the active or latest run.
        tpusystem exec demo -- ls -l
        # Compare the free disk space of all workers.
        tpusystem exec demo --workers all -- df -h
    """
    name, command = words[0], ctx.meta.get(COMMAND, words[1:])
    if not command or (COMMAND in ctx.meta and words[1:]):
        raise typer.BadParameter("Name a run or a system, and a command, as in: exec demo -- df -h")
    selection = None if workers is None else Selection.parse(workers)
    target = cluster.connect().runs.target(name)
    chosen = target.live_workers(selection)
    if not stdin:
        warn_of_unread_input()
    if len(chosen) == 1 and not output:
        raise typer.Exit(commands.stream(target, chosen[0], command, 0 if stdin else b"", Passthrough()))
    source = sys.stdin.buffer.read(_LONGEST_INPUT + 1) if stdin else b""
    if len(source) > _LONGEST_INPUT:
        raise InvalidSpec(
            f"Several workers take at most {_LONGEST_INPUT >> 20} MiB of input. Send more with cp."
        )
    outcomes = commands.gather(target, chosen, command, source)
    if output:
        emit([_as_data(outcome) for outcome in outcomes], output)
    else:
        _show(outcomes)
    raise typer.Exit(max(1 if one.exit_code is None else one.exit_code for one in outcomes))


def _show(outcomes: Sequence[commands.ExecResult]) -> None:
    for outcome in outcomes:
        code = f", exit code {outcome.exit_code}" if outcome.exit_code else ""
        title = f"Worker{'s' * (len(outcome.workers) > 1)} {as_ranges(outcome.workers)}{code}:"
        terminal.say(terminal.Styled(title, "red" if outcome.exit_code != 0 else None, bold=True))
        for data, write in ((outcome.stdout, terminal.say), (outcome.stderr, terminal.note)):
            if data:
                write(terminal.quote(data.decode(errors="replace")))
        if outcome.error:
            (terminal.error if outcome.exit_code is None else terminal.warn)(outcome.error)


def _as_data(outcome: commands.ExecResult) -> dict[str, object]:
    return {
        "workers": list(outcome.workers),
        "exitCode": outcome.exit_code,
        "stdout": outcome.stdout.decode(errors="replace"),
        "stderr": outcome.stderr.decode(errors="replace"),
        "error": outcome.error,
    }
