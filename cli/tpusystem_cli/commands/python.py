"""`tpusystem python`."""

import importlib.util
import sys

import typer

from tpusystem.notebook.settings import Settings
from tpusystem_cli import session_options
from tpusystem_cli.interrupts import exiting_on_termination
from tpusystem_cli.options import Context, Kubeconfig, Namespace, SystemName
from tpusystem_cli.prompt import Prompt, TerminalListener


def python(
    ctx: typer.Context,
    name: SystemName,
    idle_timeout: session_options.IdleTimeout = None,
    no_files: session_options.NoFiles = False,
    include: session_options.Include = None,
    exclude: session_options.Exclude = None,
    requirements: session_options.Requirements = None,
    secret: session_options.Secret = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Open a Python prompt whose lines run on every host, with this folder's code.

    Piped code runs as one cell.
    """
    options = session_options.session_options(ctx.params)
    paths = str(kubeconfig) if kubeconfig else None
    settings = Settings(name, namespace, context, paths, not no_files, options)
    with exiting_on_termination(), settings.session(TerminalListener()) as session:
        if sys.stdin.isatty():
            Prompt(session).interact()
        else:
            session.run_cell(importlib.util.decode_source(sys.stdin.buffer.read()))
