"""`tpusystem doctor`."""

import typer

from tpusystem.client.client import connect
from tpusystem.model.errors import listed
from tpusystem_cli.commands.cluster.doctor_checks import NOT_SUPPORTED, Verdict, diagnose
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.console.terminal import Styled
from tpusystem_cli.options.common import (
    Context,
    Kubeconfig,
    Namespace,
    Output,
)
from tpusystem_cli.views.pools import show_pools

_COLOURS = {Verdict.OK: "green", Verdict.WARNING: "yellow", Verdict.PROBLEM: "red"}


def doctor(
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Check the CRDs, the operator and your permissions, and list the TPU pools."""
    diagnosis = diagnose(connect(namespace, context=context, kubeconfig=kubeconfig))
    if output:
        emit(diagnosis.to_data(), output)
    else:
        terminal.table(
            (Styled(finding.verdict.value, _COLOURS[finding.verdict]), finding.subject, finding.message)
            for finding in diagnosis.findings
        )
        if diagnosis.pools:
            terminal.say()
            show_pools(diagnosis.pools)
        terminal.say(f"\nNot supported yet: {listed(NOT_SUPPORTED)}.")
    if any(finding.verdict is Verdict.PROBLEM for finding in diagnosis.findings):
        raise typer.Exit(1)
