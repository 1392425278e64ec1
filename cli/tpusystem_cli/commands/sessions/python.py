"""`tpusystem python`."""

import importlib.util
import sys

from tpusystem.notebook.settings import NotebookSettings
from tpusystem_cli.commands.sessions.prompt import Prompt, TerminalListener
from tpusystem_cli.console.interrupts import exiting_on_termination
from tpusystem_cli.options.cluster import ClusterOptions
from tpusystem_cli.options.common import SystemName
from tpusystem_cli.options.session import SessionOptions


def python(name: SystemName, options: SessionOptions, cluster: ClusterOptions) -> None:
    """Open a Python prompt whose lines run on every host.

    The hosts get a copy of the current folder. The system is yours until you leave the prompt. Code that is
    piped in runs as one cell.

    Examples:
        # Open a prompt on the system demo.
        tpusystem python demo
    """
    keywords = options.keywords()
    paths = str(cluster.kubeconfig) if cluster.kubeconfig else None
    settings = NotebookSettings(
        name, cluster.namespace, cluster.context, paths, not options.no_files, keywords
    )
    with exiting_on_termination(), settings.session(TerminalListener()) as session:
        if sys.stdin.isatty():
            Prompt(session).interact()
        else:
            session.run_cell(importlib.util.decode_source(sys.stdin.buffer.read()))
