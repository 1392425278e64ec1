"""`tpusystem stacks`."""

from tpusystem.api.common import Culprit, StackGroup
from tpusystem.api.run import RunPhase, TPURun
from tpusystem.client.client import Client
from tpusystem.client.errors import Conflict
from tpusystem.client.kube.parsing import parse
from tpusystem.client.runs.run import situation
from tpusystem_cli.console import terminal
from tpusystem_cli.console.formats import emit
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import Output, RunOrSystemName, Timeout
from tpusystem_cli.views.run import show_stacks


def stacks(
    name: RunOrSystemName, timeout: Timeout = 60, output: Output = None, *, cluster: ClusterOptions
) -> None:
    """Print the Python stack of every worker.

    Workers with the same stack are grouped. The stack of the worker at fault, or else the rarest one, comes
    last. Threads of a process that are in the same place are shown once.

    Examples:
        # See where the active run of the system demo is.
        tpusystem stacks demo
    """
    groups, culprits = _collect(cluster.connect(), name, timeout)
    if output:
        emit([group.to_resource() for group in groups], output)
    elif groups:
        show_stacks(groups, culprits=culprits)
    else:
        terminal.note("No worker has a Python process at the moment.")


def _collect(
    client: Client, name: str, timeout: int | None
) -> tuple[tuple[StackGroup, ...], tuple[Culprit, ...]]:
    run = client.runs.find(name)
    if run is None:
        return client.stacks(name, timeout=timeout), ()
    status = parse(TPURun, run.resource).status
    if status.phase is RunPhase.RUNNING:
        culprits = status.diagnosis.culprits if status.diagnosis else ()
        return client.stacks(run.system, timeout=timeout), culprits
    if (failure := status.failure) and failure.stacks:
        terminal.note(f"These were saved when attempt {failure.attempt} ended with {failure.reason}.")
        return failure.stacks, failure.culprits
    raise Conflict(f"TPURun {name} is not running, so it has no stacks. {situation(status)}")
