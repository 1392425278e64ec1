"""`tpusystem rerun`."""

from tpusystem.client.runs.run import Run
from tpusystem_cli.commands.queue.resubmission import EndedRun, ResubmitOptions, resubmit
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions


def rerun(name: EndedRun = None, *, options: ResubmitOptions, cluster: ClusterOptions) -> None:
    """Submit a run again, from the beginning.

    The new run has a new name and an empty output folder. Values for its secrets come from your
    environment. With -l, every failed run that has the labels is submitted again.

    Examples:
        # Repeat a run with the code that it had.
        tpusystem rerun demo-x7k2p
        # Repeat the failed runs that have a label.
        tpusystem rerun -l experiment=warmup
    """

    def describe(new: list[Run]) -> str:
        return (
            f"Submitted {terminal.count(len(new), 'run')} again. A rerun starts from nothing, with a new "
            "name and an empty output folder. `kubectl tpu resume` goes on from a run's checkpoints."
        )

    options.check(name)
    client = cluster.connect()
    resubmit(client, client.rerun, name, options, describe)
