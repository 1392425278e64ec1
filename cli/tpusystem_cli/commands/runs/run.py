"""`tpusystem run`."""

from typing import Annotated

import typer

from tpusystem.api.notifications import UNKNOWN_CHANNEL
from tpusystem.client.diagnostics.explanation import warning_lines
from tpusystem.client.runs.run import Run
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.systems.status import UNSEEN, UNSEEN_SECONDS
from tpusystem.model.errors import listed
from tpusystem_cli.commands.runs.run_request import RunRequest
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, emit, emit_list
from tpusystem_cli.console.streams import warn_of_unread_input
from tpusystem_cli.follow.to_the_end import follow_run
from tpusystem_cli.options.name_completion import system_names
from tpusystem_cli.options.project_defaults import CommandWithProjectDefaults
from tpusystem_cli.options.run import RunOptions
from tpusystem_cli.options.trailing_command import COMMAND

COMMAND_CLASS = CommandWithProjectDefaults


def run(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME -- COMMAND",
            help="The system, and the command to run. NAME is optional with --rm, and left out with --on.",
            autocompletion=system_names,
        ),
    ] = None,
    *,
    options: RunOptions,
) -> None:
    """Send the current folder to a system, and run a command on every worker.

    It prints the program's output and exits with the program's exit code. Ctrl-C cancels the run and waits
    for it to stop. A second Ctrl-C stops the waiting.

    Examples:
        # Train on the system demo.
        tpusystem run demo -- python train.py --steps 100
        # Install packages first, and download a result afterwards.
        tpusystem run demo -r requirements.txt --download metrics.json -- python train.py
        # Run in the background, and restart after a crash or a hang.
        tpusystem run demo --detach --max-restarts 3 --hang-timeout 10m -- python train.py
        # Use a system that exists only for this run.
        tpusystem run --rm --accelerator v5litepod-16 -- python train.py
        # Try two learning rates.
        tpusystem run demo --sweep lr=1e-3,3e-4 -- python train.py --lr '{lr}'
    """
    rm, downloads = options.own_system.rm, options.debugging.download or ()
    name, command = _name_and_command(words or [], ctx.meta.get(COMMAND), rm or options.queue.on is not None)
    request = RunRequest(name, command, options)
    client = options.cluster.connect()
    started = request.submit(client)
    if not options.debugging.stdin:
        warn_of_unread_input()
    if options.queue.notify and (options.detach or isinstance(started, RunSet)):
        _warn_of_unknown_channels(started if isinstance(started, Run) else started.created[0])
    if options.detach:
        _print_created(started, options.output)
    elif isinstance(started, RunSet):
        # A sweep's live table is slow to import, and a single run does without it.
        from tpusystem_cli.follow.sweep_to_the_end import follow_sweep

        raise typer.Exit(
            follow_sweep(started, options.sweeps.sort, downloads, options.workers, options.output)
        )
    else:
        raise typer.Exit(
            follow_run(client, started, request.code, rm, downloads, options.workers, options.output)
        )


def _warn_of_unknown_channels(run: Run) -> None:
    """Only the operator knows the channels, and whoever names one is about to walk away."""
    if run.resource["spec"].get("notify"):
        status = run.wait_until(lambda status: status.notifications is not None, UNSEEN_SECONDS)
        if status.notifications is None:
            terminal.warn(f"The channels have not been checked. {UNSEEN}")
        for line in warning_lines(status.warning):
            if line.startswith(UNKNOWN_CHANNEL):
                terminal.warn(terminal.one_line(line))


def _print_created(started: Run | RunSet, output: Format | None) -> None:
    if not output:
        terminal.say(started.name)
    elif isinstance(started, Run):
        emit(started.resource, output)
    else:
        emit_list((run.resource for run in started.created), output)
    if isinstance(started, RunSet):
        from tpusystem_cli.follow import sweep_status

        terminal.note(f"To see its runs: {sweep_status.command_for(started, 'runs')}")


def _name_and_command(
    words: list[str], command: list[str] | None, needs_no_name: bool
) -> tuple[str | None, list[str]]:
    if command is None:
        words, command = ([], words) if needs_no_name else (words[:1], words[1:])
    if stray := [word for word in words if "=" in word]:
        raise typer.BadParameter(
            f"{listed(stray)} cannot be a system's name. If your shell has expanded braces in a --sweep, "
            "write it without them: seed=0..2 or lr=1e-3,3e-4."
        )
    if len(words) > 1:
        raise typer.BadParameter(f"Only the system's name goes before --, not {listed(words)}.")
    if not command or not (words or needs_no_name):
        raise typer.BadParameter("Name a system and a command, as in: run demo -- python train.py")
    return (words[0] if words else None), command
