"""The commands of `tpusystem` and `kubectl tpu`. Only the one that is asked for is imported."""

import atexit
import gc
import importlib
import io
import logging
import sys
import warnings
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from tpusystem import platforms
from tpusystem.client.errors import ClusterError
from tpusystem.model.errors import InvalidSpec
from tpusystem.model.hosts import TopologyError
from tpusystem_cli.console import terminal
from tpusystem_cli.console.error_output import errors_as_data
from tpusystem_cli.help.commands import Command, Group
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output
from tpusystem_cli.options.flag_names import errors_naming_flags
from tpusystem_cli.options.groups import with_option_groups

# The panels of --help: each one's title, its folder under commands/, and its commands.
_PANELS = (
    ("Systems", "systems", ("init", "status", "topology", "check", "shutdown")),
    ("Runs", "runs", ("run", "logs", "cancel", "why", "top", "stacks", "profile")),
    ("The queue", "queue", ("runs", "priority", "resume", "rerun", "usage")),
    ("On the workers", "workers", ("exec", "shell", "cp", "debug", "port-forward", "secret")),
    ("Sessions", "sessions", ("python", "kernel")),
    ("The cluster", "cluster", ("dashboard", "pools", "suspects", "storage", "doctor", "report")),
    ("Without a cluster", "local", ("plan", "convert", "demo", "sandbox")),
)
COMMANDS = {name: (title, folder) for title, folder, names in _PANELS for name in names}
_ARGUMENTS = "tpusystem.arguments"


class _LazyCommands(Group):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        # After a typo, all are loaded so that the nearest can be suggested.
        for name in [cmd_name] if cmd_name in COMMANDS else COMMANDS:
            if name not in self.commands:
                title, folder = COMMANDS[name]
                command: Any = typer.main.get_command(_load(folder, name))
                command.name, command.rich_help_panel = name, title
                self.commands[name] = command
        return self.commands.get(cmd_name)

    # Typer turns usage errors and Ctrl-C into an exit, so they can be seen only from within these two.
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_ARGUMENTS] = tuple(args)
        with errors_as_data(ctx.meta[_ARGUMENTS]):
            return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        with errors_as_data(ctx.meta[_ARGUMENTS]), errors_naming_flags(self, ctx):
            return super().invoke(ctx)


def _load(folder: str, name: str) -> typer.Typer:
    """A command's module has a function of the same name, or else an `app` of subcommands."""
    name = name.replace("-", "_")
    module = importlib.import_module(f"tpusystem_cli.commands.{folder}.{name}")
    if hasattr(module, "app"):
        _prepare(module.app)
        holder = typer.Typer(cls=Group, add_completion=False, help=module.app.info.help, no_args_is_help=True)
        holder.add_typer(module.app)
    else:
        holder = typer.Typer(add_completion=False)
        holder.command(cls=getattr(module, "COMMAND_CLASS", Command))(
            with_option_groups(getattr(module, name))
        )
    return holder


def _prepare(group: typer.Typer) -> None:
    for command in group.registered_commands:
        command.cls, command.callback = Command, command.callback and with_option_groups(command.callback)
    for inner in group.registered_groups:
        inner.cls = Group
        if inner.typer_instance:
            _prepare(inner.typer_instance)


app = typer.Typer(
    cls=_LazyCommands,
    rich_markup_mode=None,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        typer.echo(f"tpusystem {version('tpusystem')}")
        raise typer.Exit


@app.callback()
@with_option_groups
def _before_any_command(
    ctx: typer.Context,
    cluster: ClusterOptions,
    output: Output = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Bring up TPU slices on Kubernetes, check that they work, and run programs on them.

    A system (TPUSystem) is one or more TPU slices with a worker on each host. A run (TPURun) is a command
    that runs on all workers of a system.

    Examples:
        # Try it on this machine, with simulated TPUs (Linux only).
        tpusystem demo
        # Bring up a slice, train on it, and free its nodes.
        tpusystem init demo --accelerator v5e --topology 4x4
        tpusystem run demo -- python train.py
        tpusystem shutdown demo
    """
    given = vars(cluster) | {"output": output}
    defaults = {key: value for key, value in given.items() if value}
    name, group = str(ctx.invoked_subcommand), ctx.command
    inner = getattr(group.get_command(ctx, name), "commands", ()) if isinstance(group, TyperGroup) else ()
    ctx.default_map = {name: defaults | dict.fromkeys(inner, defaults)}


def run_command_line() -> None:
    # On its way out Python would trace every imported class, which is a tenth of a short command's time.
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            # Windows would write to a pipe or a file in a code page that lacks most characters.
            stream.reconfigure(encoding="utf-8" if platforms.WINDOWS else None, errors="backslashreplace")
    warnings.showwarning = lambda message, *_, **__: terminal.warn(str(message))
    logging.basicConfig(level=logging.ERROR, format="Warning: %(message)s")
    try:
        # On Windows, Typer would expand globs and variables, also in the command that is for the workers.
        app(windows_expand_args=False)
    except (ClusterError, InvalidSpec, TopologyError) as error:
        terminal.error(str(error))
        sys.exit(1)
