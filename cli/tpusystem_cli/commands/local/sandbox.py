"""`tpusystem sandbox`. The sandbox is an extra, so it is imported only when one of these commands runs."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, NoReturn

import typer

from tpusystem_cli.console.error_output import ReportedError

if TYPE_CHECKING:
    from tpusystem_sandbox.sandbox import Sandbox

app = typer.Typer(help="Run a local cluster with simulated TPU nodes.", no_args_is_help=True)
pool_app = typer.Typer(help="Add and remove node pools, as an autoscaler would.", no_args_is_help=True)
app.add_typer(pool_app, name="pool")

EXTRA_MODULES = ("aiohttp", "cryptography", "jax", "psutil", "rattler", "uvloop")
DEFAULT_POOL = "v5e:4x4"
DEFAULT_DIRECTORY = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state") / "tpusystem" / "sandbox"
SPEC_HELP = "v5e:4x4, v5e:2x4:8 (chips per host), a size such as v5litepod-16, cube, or cpu."

Directory = Annotated[Path, typer.Option("--dir", envvar="TPUSYSTEM_SANDBOX", help="The sandbox's folder.")]


def _fail(message: str) -> NoReturn:
    typer.echo(message, err=True)
    raise ReportedError("SandboxError", message)


@contextmanager
def sandbox_class() -> Iterator[type["Sandbox"]]:
    """Imports the sandbox, and turns its errors into one line and an exit code."""
    if not all(map(find_spec, EXTRA_MODULES)):
        _fail("The sandbox is not installed. Install it with: pip install 'tpusystem[sandbox]'")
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
        typer.Option(metavar="SPEC", help=f"{SPEC_HELP} Repeatable.", show_default=DEFAULT_POOL),
    ] = None,
    operator: Annotated[bool, typer.Option(help="Install the operator's chart.")] = True,
    cubes: Annotated[
        int, typer.Option(min=0, metavar="N", help="Add N tpu7x cubes, and turn on dynamic slicing.")
    ] = 0,
) -> None:
    """Start a sandbox, and return when it is ready. The first start downloads the control plane."""
    with sandbox_class() as sandbox:
        started = sandbox.up(directory, pool or ([] if cubes else [DEFAULT_POOL]), operator, cubes=cubes)
    option = "" if directory == DEFAULT_DIRECTORY else f" --dir {shlex.quote(str(started.directory))}"
    typer.echo("The sandbox is ready. Its TPUs are simulated by CPU devices. To use it in this shell:")
    typer.echo(f'  eval "$(tpusystem sandbox env{option})"')


@app.command()
def env(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Print the exports that point a shell's kubectl and helm at the sandbox."""
    with sandbox_class() as sandbox:
        for name, value in sandbox(directory).exports().items():
            typer.echo(f"export {name}={shlex.quote(value)}")


@app.command()
def down(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """End the sandbox's processes and remove its files."""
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
            help="crash, hang, tpu-fault, busy, missing-chip, no-tpu, wrong-answer, bit-flip, flaky-chip, "
            "slow, slow-link, node-loss, preempt or maintenance; or clear, to end the node's faults."
        ),
    ],
    node: Annotated[str, typer.Argument(help="A name from `kubectl get nodes`.")],
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Break a node, or repair it with `fault clear NODE`."""
    with sandbox_class() as sandbox:
        if kind == "clear":
            sandbox(directory).clear_fault(node)
            typer.echo(f"Cleared the faults of {node}.")
        else:
            sandbox(directory).fault(kind, node)
            typer.echo(f"Injected {kind} on {node}.")


@app.command()
def cube(
    state: Annotated[str, typer.Argument(help="healthy, degraded or unhealthy.")],
    name: Annotated[str, typer.Argument(help="A cube's pool, or one of its nodes.")],
    directory: Directory = DEFAULT_DIRECTORY,
) -> None:
    """Degrade, fail or repair a cube. A Slice on an unhealthy partition fails for good."""
    with sandbox_class() as sandbox:
        sandbox(directory).set_cube_state(name, state)
    typer.echo(f"{name} is {state.upper()}.")


@pool_app.command("add")
def add_pool(
    spec: Annotated[str, typer.Argument(help=SPEC_HELP)],
    name: Annotated[str | None, typer.Option(help="The pool's name; by default made from SPEC.")] = None,
    label: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE", help="Repeatable.")] = None,
    taint: Annotated[list[str] | None, typer.Option(metavar="KEY=VALUE:EFFECT", help="Repeatable.")] = None,
    nodes: Annotated[int | None, typer.Option(help="How many, in a single-host or cpu pool.")] = None,
    directory: Directory = DEFAULT_DIRECTORY,
    autoscale: Annotated[
        bool, typer.Option("--autoscale", help="It has nodes only while pods need them.")
    ] = False,
) -> None:
    """Add a node pool, and print its nodes' names."""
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
def remove_pool(name: str, directory: Directory = DEFAULT_DIRECTORY) -> None:
    """Remove a node pool at once, with its pods."""
    with sandbox_class() as sandbox:
        sandbox(directory).remove_pool(name)
    typer.echo(f"Removed pool {name}.")


@pool_app.command("list")
def list_pools(directory: Directory = DEFAULT_DIRECTORY) -> None:
    """List the node pools and the faults in force."""
    from rich.console import Console
    from rich.table import Table

    table = Table("NAME", "SPEC", "NODES", "FAULTS", box=None, pad_edge=False)
    with sandbox_class() as sandbox:
        for pool in sandbox(directory).pools():
            faults = "; ".join(f"{node}: {', '.join(kinds)}" for node, kinds in pool.faults.items())
            table.add_row(pool.name, pool.spec, str(len(pool.nodes)), faults)
    Console(emoji=False).print(table)
