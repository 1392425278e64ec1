"""`tpusystem demo`."""

import shlex
import signal
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from tpusystem.api.system import TPUSystem
from tpusystem.bundled import EXAMPLES
from tpusystem.client.client import Client, connect
from tpusystem.client.kube.parsing import parse
from tpusystem.client.systems.status import observed_topology
from tpusystem_cli.commands.local import demo_runs
from tpusystem_cli.commands.local.demo_output import DemoOutput
from tpusystem_cli.commands.local.sandbox import require_sandbox, sandbox_class
from tpusystem_cli.console import terminal
from tpusystem_cli.console.interrupts import TERMINATING
from tpusystem_cli.console.progress import progress
from tpusystem_cli.dashboard.extra import DEFAULT_DOWNLOADS, require_extra
from tpusystem_cli.follow.exit_codes import exit_code
from tpusystem_cli.options.common import Browser, DashboardPort
from tpusystem_cli.views.system import show_checks, summary
from tpusystem_cli.views.topology import show_mesh

if TYPE_CHECKING:
    from tpusystem_sandbox.sandbox import Sandbox

_NAME = "demo"
_POOL = "v5e:4x4"
_TIMEOUT_SECONDS = 600


def demo(
    dashboard: Annotated[
        bool,
        typer.Option(
            "--dashboard", help="Start some sample runs, and show them in the dashboard until Ctrl-C."
        ),
    ] = False,
    port: DashboardPort = 0,
    browser: Browser = True,
) -> None:
    """Train on a simulated slice in a temporary local cluster (Linux only).

    Kubernetes, the operator and JAX are real, and CPU devices simulate the TPU chips. The cluster is
    removed afterwards. This needs the `sandbox` extra.

    Examples:
        # Watch a slice come up, train and shut down.
        tpusystem demo
        # Explore some sample runs in the dashboard.
        tpusystem demo --dashboard
    """
    require_sandbox()
    if dashboard:
        require_extra()
    # The sandbox's processes would outlive this one, so no signal that can be caught may skip the clean-up.
    for number in TERMINATING:
        signal.signal(number, signal.default_int_handler)
    with sandbox_class() as sandboxes, tempfile.TemporaryDirectory(prefix="tpusystem-demo-") as folder:
        terminal.say("Kubernetes, the operator and JAX are real here. CPU devices simulate the TPU chips.")
        _step(f"tpusystem sandbox up --pool {_POOL}")
        with progress() as show:
            show(
                "Starting a control plane and installing the chart. The first start downloads about 160 MiB."
            )
            sandbox = sandboxes.up(Path(folder) / "sandbox", pools=[_POOL])
        try:
            code = _explore(sandbox, port, browser) if dashboard else _tour(sandbox)
            _step("tpusystem sandbox down")
        finally:
            for number in (signal.SIGINT, *TERMINATING):
                signal.signal(number, signal.SIG_IGN)
            sandbox.down()
    if code:
        raise typer.Exit(code)
    terminal.say("All cleaned up. For a cluster that stays: tpusystem sandbox up")


def _bring_up(sandbox: "Sandbox") -> tuple[Client, TPUSystem]:
    client = connect("default", kubeconfig=sandbox.kubeconfig)

    _step("kubectl apply -f examples/system.yaml")
    terminal.say(sandbox.kubectl("apply", "-f", EXAMPLES / "system.yaml").stdout.strip())
    with progress() as show:
        ready = client.systems.wait_until_ready(client.systems.get(_NAME), _TIMEOUT_SECONDS, show)
    system = parse(TPUSystem, ready)
    terminal.say(summary(system), "\n")
    return client, system


def _explore(sandbox: "Sandbox", port: int, opens_a_browser: bool) -> int:
    from tpusystem_cli.dashboard.server import serve

    client, system = _bring_up(sandbox)
    with progress() as show:
        demo_runs.play(sandbox, client, system, show)
    terminal.say("A sweep has finished, `stuck` has hung on one host, and `train` has survived a crash.")
    exports = f"tpusystem sandbox env --dir {shlex.quote(str(sandbox.directory))}"
    terminal.say(f'For kubectl in another shell: eval "$({exports})"')
    _step("kubectl tpu dashboard")
    with suppress(KeyboardInterrupt):
        serve(client, port, DEFAULT_DOWNLOADS.expanduser(), opens_a_browser)
    return 0


def _tour(sandbox: "Sandbox") -> int:
    client, system = _bring_up(sandbox)
    show_checks(system.status)

    _step(f"kubectl tpu topology {_NAME}")
    show_mesh(observed_topology(system))

    _step(f"cd examples/train && kubectl tpu run {_NAME} --warm -- python train.py")
    training = client.run(
        _NAME,
        "python train.py",
        directory=EXAMPLES / "train",
        start="Warm",
        timeout_seconds=_TIMEOUT_SECONDS,
    )
    code = exit_code(DemoOutput(training, workers=None).show())

    _step(f"kubectl tpu shutdown {_NAME}")
    with progress() as show:
        client.shutdown_system(_NAME, progress=show)
    terminal.say(f"TPUSystem {_NAME} is shut down.")
    return code


def _step(command: str) -> None:
    terminal.say("\n", terminal.Styled(f"$ {command}", "cyan", bold=True))
