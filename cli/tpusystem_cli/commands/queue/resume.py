"""`tpusystem resume`."""

from tpusystem.client.runs.run import Run
from tpusystem_cli.commands.queue.resubmission import EndedRun, ResubmitOptions, resubmit
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions


def resume(name: EndedRun = None, *, options: ResubmitOptions, cluster: ClusterOptions) -> None:
    """Go on with a failed or cancelled run's name, output folder and code, or with -l those that failed."""

    def describe(new: list[Run]) -> str:
        if name:
            return f"{new[0].name} goes on with the TPUSYSTEM_RUN_NAME and the output folder of {name}."
        return f"Resumed {terminal.count(len(new), 'run')}, each with its name and its output folder."

    options.check(name)
    client = cluster.connect()
    resubmit(client, client.resume, name, options, describe)
