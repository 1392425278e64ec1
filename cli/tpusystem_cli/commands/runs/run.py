"""`tpusystem run`."""

import os
from collections.abc import Mapping
from typing import Annotated, Any

import typer

from tpusystem.api.run import Start
from tpusystem.api.selectors import Selector
from tpusystem.client.client import Client, connect
from tpusystem.client.kube.rights import require_exec
from tpusystem.client.runs.command_string import split_command
from tpusystem.client.runs.destination import Destination, find_destination
from tpusystem.client.runs.run import Run
from tpusystem.client.runs.submission import DEFAULT_TTL_SECONDS
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.sweeps.sweep_values import cross, parse_sweeps
from tpusystem.client.systems.lifecycle import advice_if_shut_down
from tpusystem.client.upload.file_choice import FileChoice
from tpusystem.client.upload.source import source_of
from tpusystem.model.errors import listed
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import Format, emit, emit_list
from tpusystem_cli.console.interrupts import interrupting_on_termination
from tpusystem_cli.console.progress import progress
from tpusystem_cli.console.streams import warn_of_unread_input
from tpusystem_cli.follow import download as run_extras
from tpusystem_cli.follow import sweep_status, to_the_end
from tpusystem_cli.follow.run_output import select_workers
from tpusystem_cli.options import queue, system
from tpusystem_cli.options.common import (
    Context,
    Kubeconfig,
    Namespace,
    Output,
    Workers,
    duration,
    label_pairs,
)
from tpusystem_cli.options.name_completion import system_names
from tpusystem_cli.options.trailing_command import COMMAND
from tpusystem_cli.options.trailing_command import Parser as Parser

_CODE = "The code"
_ENDING = "Restarts and limits"
_DEBUGGING = "Debugging and results"


def run(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME -- COMMAND",
            help="The system (optional with --rm, absent with --on), and what to run on each of its workers.",
            autocompletion=system_names,
        ),
    ] = None,
    warm: Annotated[
        bool, typer.Option("--warm", help="Run a Python file or module inside the verified runtime.")
    ] = False,
    detach: Annotated[bool, typer.Option("--detach", "-d", help="Print the run's name and return.")] = False,
    workers: Workers = None,
    env: Annotated[
        list[str] | None,
        typer.Option(
            "--env", "-e", metavar="NAME[=VALUE]", help="A variable; without a value, yours. Repeatable."
        ),
    ] = None,
    run_name: Annotated[
        str | None, typer.Option("--name", help="The run's or the sweep's name. By default, one is made up.")
    ] = None,
    include: Annotated[
        list[str] | None,
        typer.Option(
            metavar="PATH",
            help="Send this path or glob even if it is ignored. Repeatable.",
            rich_help_panel=_CODE,
        ),
    ] = None,
    no_files: Annotated[
        bool, typer.Option("--no-files", help="Send nothing but what --include names.", rich_help_panel=_CODE)
    ] = False,
    working_dir: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="Where the command starts on the workers.", rich_help_panel=_CODE),
    ] = None,
    max_restarts: Annotated[
        int | None, typer.Option(help="Start again this often after failing.", rich_help_panel=_ENDING)
    ] = None,
    restart_on: Annotated[
        list[int] | None,
        typer.Option(
            "--restart-on-exit-code",
            help="Restart only after this code. Repeatable.",
            rich_help_panel=_ENDING,
        ),
    ] = None,
    max_interruptions: Annotated[
        int | None,
        typer.Option(help="Start again this often after the infrastructure fails.", rich_help_panel=_ENDING),
    ] = None,
    timeout: Annotated[
        int | None, duration("--timeout", "Fail this long after the first start.", _ENDING)
    ] = None,
    stall_timeout: Annotated[
        int | None, duration("--stall-timeout", "Fail when no worker prints for this long.", _ENDING)
    ] = None,
    grace_period: Annotated[
        int | None, duration("--grace-period", "The time between SIGTERM and SIGKILL.", _ENDING)
    ] = None,
    ttl: Annotated[
        int | None, duration("--ttl", "Delete the run this long after it ends. By default, 7d.", _ENDING)
    ] = None,
    rm: Annotated[
        bool,
        typer.Option(
            "--rm",
            help="Make a system for this run alone, from the options below.",
            rich_help_panel=system.PANEL,
        ),
    ] = False,
    accelerator: system.Accelerator = None,
    topology: system.Topology = None,
    chips_per_host: system.ChipsPerHost = None,
    slices: system.Slices = None,
    node_pools: system.NodePools = None,
    platform: system.PlatformChoice = None,
    image: system.Image = None,
    python: system.Python = None,
    compilation_cache: system.CompilationCache = None,
    template: system.Template = None,
    queue: system.Queue = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
    hang_timeout: Annotated[
        int | None,
        duration(
            "--hang-timeout", "End an attempt when no worker launches or compiles for this long.", _ENDING
        ),
    ] = None,
    service_account: system.ServiceAccount = None,
    runs_folder: system.RunsFolder = None,
    exclude: Annotated[
        list[str] | None,
        typer.Option(
            help="Leave out what matches, as in .gitignore. Repeatable.",
            metavar="GLOB",
            rich_help_panel=_CODE,
        ),
    ] = None,
    requirements: Annotated[
        str | None,
        typer.Option(
            "--requirements",
            "-r",
            help="Have pip install these first.",
            metavar="FILE",
            rich_help_panel=_CODE,
        ),
    ] = None,
    setup: Annotated[
        str | None,
        typer.Option(
            help="Run this first, unless its result can be reused.", metavar="COMMAND", rich_help_panel=_CODE
        ),
    ] = None,
    secret: Annotated[
        list[str] | None,
        typer.Option(
            help="A hidden variable: yours, for this run alone, or else the system's shared one. Repeatable.",
            metavar="KEY",
            rich_help_panel=_CODE,
        ),
    ] = None,
    stdin: Annotated[
        bool,
        typer.Option(
            "--stdin",
            "-i",
            help="Give JAX process 0 your standard input, or your terminal.",
            rich_help_panel=_DEBUGGING,
        ),
    ] = False,
    pdb: Annotated[
        bool,
        typer.Option("--pdb", help="At an uncaught exception, wait for `debug`.", rich_help_panel=_DEBUGGING),
    ] = False,
    download: Annotated[
        list[str] | None,
        typer.Option(
            help="Fetch this into the current folder when the run ends. Repeatable.",
            metavar="PATH",
            rich_help_panel=_DEBUGGING,
        ),
    ] = None,
    queue_timeout: Annotated[
        int | None, duration("--queue-timeout", "Fail if it has not started after this long.", _ENDING)
    ] = None,
    on: queue.On = None,
    priority: queue.Priority = None,
    preemptible: queue.Preemptible = False,
    label: queue.Labels = None,
    sweep: queue.Sweeps = None,
    max_parallel: queue.MaxParallel = None,
    sort: queue.Sort = None,
    spare_slices: system.SpareSlices = None,
    min_slices: Annotated[
        int | None,
        typer.Option(
            help="The program can resume on this few slices, while the rest are missing.",
            rich_help_panel=_ENDING,
        ),
    ] = None,
    primed: Annotated[
        bool,
        typer.Option(
            "--primed", help="Run a Python file or module with the last such run's packages already imported."
        ),
    ] = False,
    preload: system.Preload = None,
    setup_input: Annotated[
        list[str] | None,
        typer.Option(
            help="--setup reads only these files, so other edits do not make it run again. Repeatable.",
            metavar="GLOB",
            rich_help_panel=_CODE,
        ),
    ] = None,
    discard_outputs: Annotated[
        bool | None,
        typer.Option(
            "--discard",
            help="With --rm: let outputs that were not fetched go with the system.",
            rich_help_panel=system.PANEL,
        ),
    ] = None,
) -> None:
    """Send this folder's code, run a command on every worker, and exit with its code.

    Ctrl-C or SIGTERM cancels the run, and a second one detaches.
    """
    name, command = _name_and_command(words or [], ctx.meta.get(COMMAND), rm or on is not None)
    _check_queue_options(name, ctx.params)
    selector, run_labels = None if on is None else Selector.parse(on), label_pairs(label)
    values = parse_sweeps(sweep or ())
    size = len(cross(values)) if values else 1
    own_system = system.system_fields(ctx.params)
    _check_options(rm, bool(own_system or queue), accelerator, detach and bool(stdin or download))
    fields = {
        "command": command,
        "env": [_variable(text) for text in env] if env else None,
        "start": _start(warm, primed),
        "working_dir": working_dir,
        "max_restarts": max_restarts,
        "restart_on_exit_codes": restart_on or None,
        "max_interruptions": max_interruptions,
        "timeout_seconds": timeout,
        "stall_timeout_seconds": stall_timeout,
        "hang_timeout_seconds": hang_timeout,
        "grace_period_seconds": grace_period,
        "ttl_seconds_after_finished": DEFAULT_TTL_SECONDS if ttl is None else ttl,
        "queue_timeout_seconds": queue_timeout,
        "requirements": requirements and os.path.relpath(requirements),
        "setup": None if setup is None else split_command(setup, "--setup"),
        "setup_inputs": setup_input or None,
        "download": download or None,
        "secrets": secret or None,
        "stdin": run_extras.kind_of_input() if stdin else None,
        "post_mortem": pdb or None,
        "min_slices": min_slices,
        "priority": priority,
        "preemptible": preemptible or None,
        "source": None if no_files else source_of("."),
    }
    choice = FileChoice.given(include or (), exclude or (), only_included=no_files)
    code, annotations = choice.scan("."), choice.annotations()
    client = connect(namespace, context=context, kubeconfig=kubeconfig)
    if stdin or download:
        require_exec(client.server, client.namespace, "-i" if stdin else "--download")
    if rm and detach:
        to_the_end.require_a_place_for_outputs(client, own_system)
    started: Run | RunSet
    with interrupting_on_termination():
        if rm:
            select_workers(workers, own_system)
            labels = system.system_labels(queue)
            started = client.runs.start_on_own_system(
                own_system, fields, code, run_name, name, labels, not detach, run_labels, annotations
            )
        else:
            destination = _checked_destination(client, name, selector, workers, detach)
            if values:
                with progress() as show:
                    show(f"Submitting {terminal.count(size, 'run')}.")
                    started = client.sweeps.start(
                        destination,
                        fields,
                        code,
                        values,
                        run_name,
                        run_labels,
                        max_parallel,
                        show,
                        annotations,
                    )
            else:
                started = client.runs.start(destination, fields, code, run_name, run_labels, annotations)
    if not stdin:
        warn_of_unread_input()
    if detach:
        _print_created(started, output)
    elif isinstance(started, RunSet):
        raise typer.Exit(to_the_end.stay_with_sweep(started, sort, download or (), workers, output))
    else:
        raise typer.Exit(to_the_end.stay_with_run(client, started, rm, download or (), workers, output))


def _start(warm: bool, primed: bool) -> Start | None:
    if warm and primed:
        raise typer.BadParameter("A run starts in one way. Choose --warm or --primed.")
    return Start.WARM if warm else Start.PRIMED if primed else None


def _check_queue_options(name: str | None, given: Mapping[str, Any]) -> None:
    if given["on"] is not None and (name or given["rm"]):
        raise typer.BadParameter("--on chooses the system, so it goes with neither a system's name nor --rm.")
    if given["sweep"] and (given["rm"] or given["stdin"]):
        raise typer.BadParameter("--sweep makes many runs, and --rm and -i are for one.")
    if not given["sweep"] and (given["max_parallel"] or given["sort"]):
        raise typer.BadParameter("--max-parallel and --sort need --sweep.")


def _check_options(
    rm: bool, describes_a_system: bool, accelerator: str | None, leaves_too_early: bool
) -> None:
    if rm and accelerator is None:
        raise typer.BadParameter("--rm makes a system, so it needs --accelerator.")
    if not rm and describes_a_system:
        raise typer.BadParameter("Options that describe a system need --rm. To change one, use init.")
    if leaves_too_early:
        raise typer.BadParameter("-i and --download stay with the run, so they cannot go with --detach.")


def _print_created(started: Run | RunSet, output: Format | None) -> None:
    if not output:
        terminal.say(started.name)
    elif isinstance(started, Run):
        emit(started.resource, output)
    else:
        emit_list((run.resource for run in started.created), output)
    if isinstance(started, RunSet):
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


def _variable(text: str) -> dict[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise typer.BadParameter(f"{name} is not set here. Write --env {name}=VALUE.")
    return {"name": name, "value": value if has_value else os.environ[name]}


def _checked_destination(
    client: Client, name: str | None, selector: Selector | None, workers: str | None, detach: bool
) -> Destination:
    """Its systems have the workers that are asked for."""
    destination = _named(client, name) if name else find_destination(client.systems, selector or {})
    for one in destination.systems:
        select_workers(workers, one["spec"])
    advice = list(map(advice_if_shut_down, destination.systems))
    if detach and all(advice):
        terminal.warn(str(advice[0]))
    return destination


def _named(client: Client, name: str) -> Destination:
    """A run's name stands for its system."""
    if system := client.systems.find(name):
        return Destination([system])
    earlier = client.runs.find(name)
    return Destination([client.systems.get((earlier and earlier.system) or name)])
