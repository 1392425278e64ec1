"""`tpusystem doctor`."""

import typer

from tpusystem.model.errors import listed
from tpusystem_cli.commands.cluster.doctor_checks import NOT_SUPPORTED, run_checks
from tpusystem_cli.commands.cluster.severity import Severity
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.terminal import Styled
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output
from tpusystem_cli.views.pools import show_pools

_COLOURS = {Severity.OK: "green", Severity.WARNING: "yellow", Severity.PROBLEM: "red"}


def doctor(output: Output = None, *, cluster: ClusterOptions) -> None:
    """Check the installation, its versions and your permissions.

    It also lists the TPU pools, and warns of settings of GKE and Kueue that would keep a system from
    starting. The exit code is 1 if it finds a problem.

    Examples:
        # Check the cluster for use from the namespace research.
        tpusystem doctor -n research
    """
    report = run_checks(cluster.connect())
    if output:
        emit(report.to_data(), output)
    else:
        terminal.table(
            (Styled(check.verdict.value, _COLOURS[check.verdict]), check.subject, check.message)
            for check in report.checks
        )
        if report.pools:
            terminal.say()
            show_pools(report.pools)
        terminal.say(f"\nNot supported yet: {listed(NOT_SUPPORTED)}.")
    if any(check.verdict is Severity.PROBLEM for check in report.checks):
        raise typer.Exit(1)
