"""`tpusystem run`."""

import os
import threading
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from tpusystem.api.run import Start
from tpusystem.api.system import TPUSystem
from tpusystem.client.connection import Client, connect
from tpusystem.client.errors import ClusterError
from tpusystem.client.parsing import parse
from tpusystem.client.run import Run
from tpusystem.client.runs import DEFAULT_TTL_SECONDS
from tpusystem.client.server import Resource
from tpusystem.client.systems import advice_if_shut_down, situation
from tpusystem.client.tree import collect
from tpusystem.model.errors import listed
from tpusystem_cli import system_options, terminal
from tpusystem_cli.attachment import Attachment, exit_code, select_workers
from tpusystem_cli.cluster_names import system_names
from tpusystem_cli.formats import emit
from tpusystem_cli.interrupts import cancelling_on_interrupt, interrupting_on_termination
from tpusystem_cli.options import (
    Context,
    Format,
    Kubeconfig,
    Namespace,
    Output,
    Workers,
    duration,
)

_CODE = "The code"
_ENDING = "Restarts and limits"
_COMMAND = "tpusystem.command"


class Parser(TyperCommand):
    """Keeps what follows `--` apart. With --rm, only that tells a system's name from the command."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if "--" in args:
            cut = args.index("--")
            args, ctx.meta[_COMMAND] = args[:cut], args[cut + 1 :]
        return super().parse_args(ctx, args)


def run(
    ctx: typer.Context,
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="NAME -- COMMAND",
            help="The system (optional with --rm), and what to run on each of its workers.",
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
        str | None, typer.Option("--name", help="The run's name. By default, the system's with a suffix.")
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
        int | None, duration("--ttl", "Delete the run this long after it ends. By default, 1d.", _ENDING)
    ] = None,
    rm: Annotated[
        bool,
        typer.Option(
            "--rm",
            help="Make a system for this run alone, from the options below.",
            rich_help_panel=system_options.PANEL,
        ),
    ] = False,
    accelerator: system_options.Accelerator = None,
    topology: system_options.Topology = None,
    chips_per_host: system_options.ChipsPerHost = None,
    slices: system_options.Slices = None,
    node_pools: system_options.NodePools = None,
    platform: system_options.PlatformChoice = None,
    image: system_options.Image = None,
    python: system_options.Python = None,
    compilation_cache: system_options.CompilationCache = None,
    template: system_options.Template = None,
    queue: system_options.Queue = None,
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
    service_account: system_options.ServiceAccount = None,
) -> None:
    """Send this folder's code, run a command on every worker, and exit with its code.

    Ctrl-C or SIGTERM cancels the run, and a second one detaches.
    """
    name, command = _name_and_command(words or [], ctx.meta.get(_COMMAND), rm)
    own_system = system_options.system_fields(ctx.params)
    if rm and accelerator is None:
        raise typer.BadParameter("--rm makes a system, so it needs --accelerator.")
    if not rm and (own_system or queue):
        raise typer.BadParameter("Options that describe a system need --rm. To change one, use init.")
    fields = {
        "command": command,
        "env": [_variable(text) for text in env] if env else None,
        "start": Start.WARM if warm else None,
        "working_dir": working_dir,
        "max_restarts": max_restarts,
        "restart_on_exit_codes": restart_on or None,
        "max_interruptions": max_interruptions,
        "timeout_seconds": timeout,
        "stall_timeout_seconds": stall_timeout,
        "hang_timeout_seconds": hang_timeout,
        "grace_period_seconds": grace_period,
        "ttl_seconds_after_finished": DEFAULT_TTL_SECONDS if ttl is None else ttl,
    }
    code = collect(".", include or (), only_included=no_files)
    client = connect(namespace, context=context, kubeconfig=kubeconfig)
    with interrupting_on_termination():
        if name is None or rm:
            selection = select_workers(workers, own_system)
            labels = system_options.system_labels(queue)
            started = client.runs.start_on_own_system(own_system, fields, code, run_name, name, labels)
        else:
            system = _system(client, name)
            selection = select_workers(workers, system["spec"])
            started = client.runs.start(system, fields, code, run_name)
            if detach and (advice := advice_if_shut_down(system)):
                terminal.warn(advice)
    if detach:
        _print_created(started, output)
        return
    stalled = threading.Event()
    with cancelling_on_interrupt(started):
        if rm:
            threading.Thread(target=_cancel_if_stalled, args=(client, started, stalled), daemon=True).start()
        status = Attachment(started, selection, output_to_stderr=output is not None).show()
    if rm:
        with suppress(ClusterError):  # The operator removes it too, and the run's result matters more.
            client.runs.remove_own_system(started)
    if output:
        emit(started.resource | {"status": status.to_resource()}, output)
    raise typer.Exit(1 if stalled.is_set() else exit_code(status))


def _print_created(started: Run, output: Format | None) -> None:
    if output:
        emit(started.resource, output)
    else:
        terminal.say(started.name)


def _name_and_command(words: list[str], command: list[str] | None, rm: bool) -> tuple[str | None, list[str]]:
    if command is None:
        words, command = ([], words) if rm else (words[:1], words[1:])
    if len(words) > 1:
        raise typer.BadParameter(f"Only the system's name goes before --, not {listed(words)}.")
    if not command or not (words or rm):
        raise typer.BadParameter("Name a system and a command, as in: run demo -- python train.py")
    return (words[0] if words else None), command


def _variable(text: str) -> dict[str, str]:
    name, has_value, value = text.partition("=")
    if not has_value and name not in os.environ:
        raise typer.BadParameter(f"{name} is not set here. Write --env {name}=VALUE.")
    return {"name": name, "value": value if has_value else os.environ[name]}


def _system(client: Client, name: str) -> Resource:
    """A run's name stands for its system."""
    if system := client.systems.find(name):
        return system
    earlier = client.runs.find(name)
    return client.systems.get(earlier.system if earlier else name)


def _cancel_if_stalled(client: Client, started: Run, stalled: threading.Event) -> None:
    """A run waits for its system to be repaired, but nobody will repair one that was made for it alone."""
    with suppress(ClusterError):
        system = parse(TPUSystem, client.systems.wait_until_stalled(started.system))
        terminal.error(f"TPUSystem {started.system} cannot become ready. {situation(system)}")
        stalled.set()
        started.cancel()
