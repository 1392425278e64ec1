"""`tpusystem kernel`."""

import os
import re
from pathlib import Path
from typing import Annotated

import typer

from tpusystem import extras
from tpusystem.client.errors import ClusterError
from tpusystem.client.kube.rights import require_exec
from tpusystem_cli.console import terminal
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import SystemName
from tpusystem_cli.options.session import SessionOptions

app = typer.Typer(
    help="""Use a system from JupyterLab or VS Code.

    Examples:
        # Add a kernel for the system demo.
        tpusystem kernel install demo
    """
)


@app.command()
def install(
    name: SystemName,
    kernel_name: Annotated[
        str | None,
        typer.Option("--name", metavar="KERNEL", help="The kernel's name. The default is tpu-NAME."),
    ] = None,
    prefix: Annotated[
        Path | None,
        typer.Option(
            metavar="FOLDER",
            help="Install under this folder, such as a virtual environment, instead of for your user.",
        ),
    ] = None,
    *,
    options: SessionOptions,
    cluster: ClusterOptions,
) -> None:
    """Add a Jupyter kernel whose cells run on every host of a system.

    This needs the `jupyter` extra.

    Examples:
        # Add a kernel, which notebooks list as "TPU: demo".
        tpusystem kernel install demo
    """
    if not extras.is_installed("jupyter"):
        raise ClusterError(extras.missing_message("A kernel", "jupyter"))
    from tpusystem.client.kube.kubeconfig import current_context
    from tpusystem.notebook import kernel_spec
    from tpusystem.notebook.settings import NotebookSettings

    if kernel_name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9._-]*", kernel_name):
        raise typer.BadParameter("A kernel's --name has only letters, digits, `.`, `_` and `-`.")
    keywords = options.keywords()
    client = cluster.connect()
    client.systems.get(name)
    require_exec(client.server, client.namespace, "A kernel")
    # Jupyter may be started with other variables, and long after `kubectl config use-context`.
    files = str(cluster.kubeconfig or os.environ.get("KUBECONFIG", "")).split(os.pathsep)
    paths = os.pathsep.join(str(Path(file).expanduser().absolute()) for file in files if file) or None
    context = cluster.context or current_context(paths)
    settings = NotebookSettings(name, client.namespace, context, paths, not options.no_files, keywords)
    shown = kernel_name or f"TPU: {name}"
    try:
        folder = kernel_spec.install(settings, kernel_name or f"tpu-{name}", shown, prefix)
    except OSError as error:
        raise ClusterError(f"The kernel cannot be written to {error.filename}: {error.strerror}.") from None
    terminal.say(f'Installed {folder.name} in {folder.parent}. In JupyterLab or VS Code, choose "{shown}".')
