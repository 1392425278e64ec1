"""`tpusystem rerun`."""

from tpusystem.client.runs.run import Run
from tpusystem_cli.commands.queue.resubmission import EndedRun, ResubmitOptions, resubmit
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions


def rerun(name: EndedRun = None, *, options: ResubmitOptions, cluster: ClusterOptions) -> None:
    """Submit a run again from nothing, or with -l those that failed. Its secrets get your values."""

    def describe(new: list[Run]) -> str:
        return (
            f"Submitted {terminal.count(len(new), 'run')} again. A rerun starts from nothing, with a new "
            "name and an empty output folder. `kubectl tpu resume` goes on from a run's checkpoints."
        )

    options.check(name)
    client = cluster.connect()
    resubmit(client, client.rerun, name, options, describe)
