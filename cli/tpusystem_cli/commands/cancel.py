"""`tpusystem cancel`."""

from tpusystem.api.run import TPURun
from tpusystem.client.connection import connect
from tpusystem.client.parsing import parse
from tpusystem.client.run import situation
from tpusystem_cli import terminal
from tpusystem_cli.formats import emit
from tpusystem_cli.options import (
    Context,
    Kubeconfig,
    Namespace,
    Output,
    RunOrSystemName,
    Timeout,
    Wait,
)
from tpusystem_cli.progress import progress


def cancel(
    name: RunOrSystemName,
    wait: Wait = True,
    timeout: Timeout = None,
    output: Output = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Stop a run: SIGTERM, its grace period to save, then SIGKILL."""
    run = connect(namespace, context=context, kubeconfig=kubeconfig).get_run(name)
    status = parse(TPURun, run.resource).status
    if status.finished:
        result = f"had already ended. {situation(status)}"
    else:
        run.cancel()
        result = "is being cancelled."
        if wait:
            with progress(f"TPURun {run.name} goes on stopping.") as show:
                show(f"Waiting for {run.name} to stop.")
                result = f"has ended. {situation(run.wait(timeout, check=False))}"
    if output:
        emit(run.resource, output)
    else:
        terminal.say(f"TPURun {run.name} {result}")
