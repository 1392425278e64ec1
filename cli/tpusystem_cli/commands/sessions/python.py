"""`tpusystem python`."""

import importlib.util
import sys

import typer

from tpusystem.notebook.settings import Settings
from tpusystem_cli.commands.sessions.prompt import Prompt, TerminalListener
from tpusystem_cli.console.interrupts import exiting_on_termination
from tpusystem_cli.options import session
from tpusystem_cli.options.common import Context, Kubeconfig, Namespace, SystemName


def python(
    ctx: typer.Context,
    name: SystemName,
    idle_timeout: session.IdleTimeout = None,
    no_files: session.NoFiles = False,
    include: session.Include = None,
    exclude: session.Exclude = None,
    requirements: session.Requirements = None,
    secret: session.Secret = None,
    namespace: Namespace = None,
    context: Context = None,
    kubeconfig: Kubeconfig = None,
) -> None:
    """Open a Python prompt whose lines run on every host, with this folder's code.

    Piped code runs as one cell.
    """
    options = session.session_options(ctx.params)
    paths = str(kubeconfig) if kubeconfig else None
    settings = Settings(name, namespace, context, paths, not no_files, options)
    with exiting_on_termination(), settings.session(TerminalListener()) as opened:
        if sys.stdin.isatty():
            Prompt(opened).interact()
        else:
            opened.run_cell(importlib.util.decode_source(sys.stdin.buffer.read()))
