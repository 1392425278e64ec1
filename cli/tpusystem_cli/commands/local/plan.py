"""`tpusystem plan`."""

from pathlib import Path
from typing import Annotated

import typer

from tpusystem.api.observed import shape_status, topology_status
from tpusystem.api.system_status import ReplicationStatus
from tpusystem_cli.console import terminal
from tpusystem_cli.console.error_output import ReportedError
from tpusystem_cli.console.formats import emit
from tpusystem_cli.manifests.planning import SystemPlan, plan_files
from tpusystem_cli.options.common import Output
from tpusystem_cli.views.advice import advise
from tpusystem_cli.views.spares import size_rows
from tpusystem_cli.views.topology import replication_rows, shape_name, topology_rows


def plan(
    files: Annotated[
        list[Path],
        typer.Option(
            "--filename", "-f", metavar="FILE", help="A file of manifests, or `-` for standard input."
        ),
    ],
    output: Output = None,
) -> None:
    """Validate manifests, and show what each system would look like.

    Examples:
        # Check a manifest before you apply it.
        tpusystem plan -f system.yaml
    """
    plans = plan_files(files)
    if not output:
        for system in plans.systems:
            _show(system)
        for run in plans.runs:
            terminal.say(terminal.Styled(f"TPURun {run}", bold=True), " is valid.")
    elif not plans.errors:
        statuses = [system.to_status() for system in plans.systems]
        emit(statuses[0] if len(statuses) == 1 else statuses, output)
    for error in plans.errors:
        terminal.error(error)
    if plans.errors:
        raise ReportedError("InvalidSpec", "\n".join(plans.errors))


def _show(system: SystemPlan) -> None:
    rows = [
        ("Shape", shape_name(shape_status(system.shape, system.spec.slices))),
        *topology_rows(topology_status(system.topology(), system.shape)),
    ]
    if system.replication:
        rows += replication_rows(ReplicationStatus.model_validate(system.replication.to_status()))
    rows += size_rows(system.spec.slices, system.spec.spare_slices, system.usable_sizes())
    terminal.say(terminal.Styled(f"TPUSystem {system.name}", bold=True), " is valid.")
    terminal.table(rows, indent="  ")
    advise(system.name, system.spec)
    for warning in system.replication.warnings if system.replication else ():
        terminal.warn(f"TPUSystem {system.name}: {warning}")
