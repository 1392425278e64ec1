"""`tpusystem topology`."""

from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from tpusystem.api.system_spec import SystemSpec
from tpusystem.api.system_status import SystemStatus
from tpusystem.client.systems.status import observed_topology
from tpusystem.model.assignment import DeviceAssignment
from tpusystem.model.errors import InvalidSpec, listed
from tpusystem.model.replication import Replication, plan_replication
from tpusystem.model.topology import Topology
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.manifests.planning import SystemPlan, plan_files
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output
from tpusystem_cli.options.name_completion import system_names
from tpusystem_cli.views.drawing import svg as svg_drawing
from tpusystem_cli.views.spares import show_spares
from tpusystem_cli.views.topology import show_mesh

_FIELDS = ("simulated", "shape", "topology", "slices", "spares", "replication")


def topology(
    name: Annotated[
        str | None,
        typer.Argument(
            metavar="NAME",
            help="The system. With -f, you need it only if the file has several.",
            autocompletion=system_names,
        ),
    ] = None,
    file: Annotated[
        Path | None,
        typer.Option(
            "--filename", "-f", metavar="FILE", help="Draw the system in this manifest, without a cluster."
        ),
    ] = None,
    by: Annotated[
        Literal["host", "replica"],
        typer.Option(metavar="WHAT", help="Colour by host (the default) or by replica."),
    ] = "host",
    svg: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Write the drawing to this SVG file.")
    ] = None,
    output: Output = None,
    *,
    cluster: ClusterOptions,
) -> None:
    """Draw a system's chips, coloured by host or by replica.

    Examples:
        # Draw a system that is up.
        tpusystem topology demo
        # Save a picture of a manifest's replicas. This needs no cluster.
        tpusystem topology -f system.yaml --by replica --svg mesh.svg
    """
    status: dict[str, Any]
    live = SystemStatus()
    if file:
        plan = _planned(file, name)
        spec, mesh, status = plan.spec, plan.topology(), plan.to_status()
    elif name:
        system = cluster.connect().get_system(name)
        spec, mesh, observed = system.spec, observed_topology(system), system.status.to_resource()
        live = system.status
        status = {"name": name} | {key: observed[key] for key in _FIELDS if key in observed}
    else:
        raise typer.BadParameter("Name a system, or a manifest with -f.")
    assignment = _assignment(spec, mesh) if by == "replica" else None
    if svg:
        try:
            svg.write_text(svg_drawing.draw(mesh, assignment, by), encoding="utf-8")
        except OSError as error:
            raise InvalidSpec(f"{svg} cannot be written: {error.strerror}.") from None
        terminal.note(f"Wrote {svg}.")
    if output:
        if spec.replication or assignment:
            replicas = (assignment or _assignment(spec, mesh)).to_lists()
            status["replication"] = {**status.get("replication", {}), "assignment": replicas}
        emit(status, output)
    elif not svg:
        show_mesh(mesh, assignment, by)
        show_spares(live)


def _planned(file: Path, name: str | None) -> SystemPlan:
    plans = plan_files([file])
    if plans.errors:
        raise InvalidSpec(plans.errors[0])
    chosen = [plan for plan in plans.systems if name in (None, plan.name)]
    if len(chosen) != 1:
        names = listed((plan.name for plan in plans.systems), "or")
        raise InvalidSpec(
            f"Name one of the systems in {file}: {names}." if names else f"{file} has no TPUSystem."
        )
    return chosen[0]


def _assignment(spec: SystemSpec, mesh: Topology) -> DeviceAssignment:
    replication = Replication.from_spec(spec.replication.to_resource() if spec.replication else None)
    if mesh.num_slices < spec.slices:
        replication = replication.on_fewer_slices()
    return plan_replication(replication, mesh).assignment
