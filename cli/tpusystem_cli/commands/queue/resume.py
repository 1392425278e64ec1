"""`tpusystem resume`."""

from tpusystem.client.runs.run import Run
from tpusystem_cli.commands.queue.resubmission import EndedRun, ResubmitOptions, resubmit
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions


def resume(name: EndedRun = None, *, options: ResubmitOptions, cluster: ClusterOptions) -> None:
    """Continue a failed or cancelled run from its checkpoints.

    This submits a new run with the old one's code, output folder and TPUSYSTEM_RUN_NAME. The program itself
    must load the checkpoint that it finds there. With -l, every failed run that has the labels is resumed.

    Examples:
        # Continue a run.
        tpusystem resume demo-x7k2p
        # Continue it with a fix from the current folder.
        tpusystem resume demo-x7k2p --new-code
    """

    def describe(new: list[Run]) -> str:
        if name:
            return f"{new[0].name} goes on with the TPUSYSTEM_RUN_NAME and the output folder of {name}."
        return f"Resumed {terminal.count(len(new), 'run')}, each with its name and its output folder."

    options.check(name)
    client = cluster.connect()
    resubmit(client, client.resume, name, options, describe)
