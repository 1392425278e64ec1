"""`tpusystem check`."""

from typing import Annotated

import typer

from tpusystem.api.deep_check import DeepCheck
from tpusystem.api.system import TPUSystem
from tpusystem.client.diagnostics import inspection
from tpusystem.client.kube.parsing import parse
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.progress import progress
from tpusystem_cli.console.terminal import Styled, say
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, SystemName, Timeout, duration
from tpusystem_cli.views.system import show_checks


def check(
    name: SystemName,
    deep: Annotated[
        bool,
        typer.Option(
            "--deep",
            help="Run the same training steps on every chip and compare the results, and time every link.",
        ),
    ] = False,
    length: Annotated[
        int | None, duration("--for", "With --deep, run the training steps for this long.")
    ] = None,
    timeout: Timeout = None,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Test every device of a system with computations whose answers are known.

    If a run is active, the checks wait for it to end. The exit code is 1 if a check fails.

    Examples:
        # Run the quick checks.
        tpusystem check demo
        # Look for a chip that is only sometimes wrong.
        tpusystem check demo --deep --for 10m
    """
    if length is not None and not deep:
        raise InvalidSpec("--for is the length of a deep check. Add --deep.")
    client = cluster.connect()
    if deep:
        with progress(inspection.how_to_stop_a_deep_check(name)) as show:
            result = client.check_system_deeply(name, seconds=length, timeout=timeout, progress=show)
        if output:
            emit(result.to_resource(), output)
        else:
            _show_deep_check(result)
        raise typer.Exit(0 if result.passed else 1)
    with progress() as show:
        status = parse(
            TPUSystem, inspection.check(client.server, client.systems.get(name), timeout, show)
        ).status
    if output:
        emit([result.to_resource() for result in status.checks or ()], output)
    else:
        show_checks(status)
    if not all(result.passed for result in status.checks or ()):
        raise typer.Exit(1)


def _show_deep_check(result: DeepCheck) -> None:
    say(Styled("Passed. ", "green") if result.passed else Styled("FAILED. ", "red"), result.message)
    if result.steps:
        state = "on" if result.sdc_checker else "off. It needs real TPUs and a libtpu that has it"
        say(f"XLA's SDC checker was {state}.")
    if result.wrong_chips or result.hosts_in_doubt or result.slow_links:
        say("`kubectl tpu suspects` has the evidence.")
