"""`tpusystem sandbox`. The sandbox is an extra, so it is imported only when one of these commands runs."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from tpusystem import extras, platforms
from tpusystem_cli.console import terminal
from tpusystem_cli.console.error_output import ReportedError

if TYPE_CHECKING:
    from tpusystem_sandbox.sandbox import Sandbox

app = typer.Typer(
    help="""Manage a local cluster with simulated TPU nodes (Linux only).

    This needs the `sandbox` extra.

    Examples:
        # Start a sandbox, and point this shell at it.
        tpusystem sandbox up
        eval "$(tpusystem sandbox env)"
        # Remove it.
        tpusystem sandbox down
    """,
    no_args_is_help=True,
)
pool_app = typer.Typer(
    help="""Add, remove and list the sandbox's node pools.

    Examples:
        # Add a second slice's worth of nodes.
        tpusystem sandbox pool add v5e:4x4
    """,
    no_args_is_help=True,
)
app.add_typer(pool_app, name="pool")

DEFAULT_POOL = "v5e:4x4"
DEFAULT_DIRECTORY = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "tpusystem" / "sandbox"
SPEC_HELP = "v5e:4x4, v5e:2x4:8 (with 8 chips on a host), a size such as v5litepod-16, cube, or cpu."

Directory = Annotated[
    Path,
    typer.Option(
        "--dir",
        envvar="TPUSYSTEM_SANDBOX",
        metavar="FOLDER",
        help="The sandbox's folder. The default is $TPUSYSTEM_SANDBOX or ~/.local/state/tpusystem/sandbox.",
    ),
]


def _fail(message: str) -> NoReturn:
    terminal.error(message)
    raise ReportedError("SandboxError", message)


def require_sandbox() -> None:
    if platforms.WINDOWS or platforms.MACOS:
        _fail("The sandbox and the demo run only on Linux. Use a Linux machine or virtual machine.")
    if not extras.is_installed("sandbox"):
        _fail(extras.missing_message("The sandbox", "sandbox"))


@contextmanager
def sandbox_class() -> Iterator[type["Sandbox"]]:
    """Imports the sandbox, and turns its errors into one line and an exit code."""
    require_sandbox()
    from tpusystem_sandbox.errors import SandboxError
    from tpusystem_sandbox.sandbox import Sandbox

    try:
        yield Sandbox
    except SandboxError as error:
        _fail(str(error))


@app.command()
def up(
    directory: Directory = DEFAULT_DIRECTORY,
    pool: Annotated[
        list[str] | None,
        typer.Option(metavar="SPEC", help=f"Add this node pool: {SPEC_HELP} The default is {DEFAULT_POOL}."),
    ] = None,
    operator: Annotated[
        bool, typer.Option(help="Install the operator (the default), or leave the cluster without it.")
    ] = True,
    cubes: Annotated[
        int, typer.Option(min=0, metavar="N", help="Add N tpu7x cubes, and turn on dynamic slicing.")
    ] = 0,
) -> None:
    """Start a sandbox, and wait until it is ready.

    The first start downloads the Kubernetes control plane.

    Examples:
        # Start a sandbox with two pools.
        tpusystem sandbox up --pool v5e:4x4 --pool v5e:2x4
    """
    with sandbox_class() as sandbox:
        started = sandbox.up(directory, pool or ([] if cubes else [DEFAULT_POOL]), operator, cubes=cubes)
    option = "" if directory == DEFAULT_DIRECTORY else f" --dir {shlex.quote(str(started.directory))}"
    typer.echo("The sandbox is ready. Its TPUs are simulated by CPU devices. To use it in this shell:")
    typer.echo(f'  eval "$(tpusystem sandbox env{option})"')


@app.command()
def env(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Print the variables that point tpusystem, kubectl and helm at the sandbox.

    Examples:
        # Use the sandbox in this shell.
        eval "$(tpusystem sandbox env)"
    """
    with sandbox_class() as sandbox:
        for name, value in sandbox(directory).exports().items():
            typer.echo(f"export {name}={shlex.quote(value)}")


@app.command()
def down(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Stop the sandbox and delete its files.

    Examples:
        # Remove the sandbox.
        tpusystem sandbox down
    """
    with sandbox_class() as sandbox:
        if not sandbox.exists(directory):
            typer.echo(f"There is no sandbox in {directory}; nothing to do.")
            return
        sandbox(directory).down()
    typer.echo("The sandbox is down.")


@app.command()
def fault(
    kind: Annotated[
        str,
        typer.Argument(
            metavar="FAULT",
            help="One of crash, hang, tpu-fault, busy, missing-chip, no-tpu, wrong-answer, bit-flip, "
            "flaky-chip, slow, slow-link, node-loss, preempt and maintenance. `clear` ends the "
            "node's faults.",
        ),
    ],
    node: Annotated[str, typer.Argument(metavar="NODE", help="A name from `kubectl get nodes`.")],
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Simulate a fault on a node, or repair the node.

    Examples:
        # Take a node away, and then bring it back.
        tpusystem sandbox fault node-loss NODE
        tpusystem sandbox fault clear NODE
    """
    with sandbox_class() as sandbox:
        if kind == "clear":
            sandbox(directory).clear_fault(node)
            typer.echo(f"Cleared the faults of {node}.")
        else:
            sandbox(directory).fault(kind, node)
            typer.echo(f"Injected {kind} on {node}.")


@app.command()
def cube(
    state: Annotated[str, typer.Argument(metavar="STATE", help="One of healthy, degraded and unhealthy.")],
    name: Annotated[str, typer.Argument(metavar="NAME", help="A cube's pool, or one of its nodes.")],
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Set the health of a simulated cube.

    A Slice that includes an unhealthy part of a cube fails, and does not recover when the cube does.

    Examples:
        # Break a cube.
        tpusystem sandbox cube unhealthy POOL
    """
    with sandbox_class() as sandbox:
        sandbox(directory).set_cube_state(name, state)
    typer.echo(f"{name} is {state.upper()}.")


@pool_app.command("add")
def add_pool(
    spec: Annotated[str, typer.Argument(metavar="SPEC", help=f"The pool's shape: {SPEC_HELP}")],
    name: Annotated[
        str | None, typer.Option(metavar="NAME", help="The pool's name. By default it is made from SPEC.")
    ] = None,
    label: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE", help="Add a label to the nodes.")
    ] = None,
    taint: Annotated[
        list[str] | None, typer.Option(metavar="KEY=VALUE:EFFECT", help="Add a taint to the nodes.")
    ] = None,
    nodes: Annotated[
        int | None, typer.Option(metavar="N", help="The number of nodes, for a single-host or cpu pool.")
    ] = None,
    directory: Directory = DEFAULT_DIRECTORY,
    autoscale: Annotated[
        bool, typer.Option("--autoscale", help="Give the pool nodes only while pods need them.")
    ] = False,
) -> None:
    """Add a node pool, and print the names of its nodes.

    Examples:
        # Add a pool for a v6e slice of 16 chips.
        tpusystem sandbox pool add v6e:4x4 --name second
    """
    labels = {}
    for text in label or []:
        key, equals, value = text.partition("=")
        if not equals:
            _fail(f"{text!r} is not a label. Write KEY=VALUE.")
        labels[key] = value
    with sandbox_class() as sandbox:
        if autoscale:
            sandbox(directory).add_autoscaled_pool(spec, name, labels, taint, nodes)
            typer.echo("The pool has no nodes until a pod waits for one.")
        else:
            typer.echo("\n".join(sandbox(directory).add_pool(spec, name, labels, taint, nodes)))


@pool_app.command("remove")
def remove_pool(
    name: Annotated[str, typer.Argument(metavar="NAME", help="The pool.")],
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Remove a node pool and its pods at once.

    Examples:
        # Remove the pool named second.
        tpusystem sandbox pool remove second
    """
    with sandbox_class() as sandbox:
        sandbox(directory).remove_pool(name)
    typer.echo(f"Removed pool {name}.")


@pool_app.command("list")
def list_pools(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """List the node pools and their simulated faults.

    Examples:
        # List the pools.
        tpusystem sandbox pool list
    """
    from rich.console import Console
    from rich.table import Table

    table = Table("NAME", "SPEC", "NODES", "FAULTS", box=None, pad_edge=False)
    with sandbox_class() as sandbox:
        for pool in sandbox(directory).pools():
            faults = "; ".join(f"{node}: {', '.join(kinds)}" for node, kinds in pool.faults.items())
            table.add_row(pool.name, pool.spec, str(len(pool.nodes)), faults)
    Console(emoji=False).print(table)
