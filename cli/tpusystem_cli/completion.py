"""Answers kubectl when it completes `kubectl tpu ...`."""

import os
import shlex
import sys

from tpusystem_cli.main import exiting_on_interrupt


def for_kubectl() -> None:
    """`kubectl_complete-tpu`: kubectl passes the words so far, and reads candidates and then a directive."""
    with exiting_on_interrupt():
        from tpusystem_cli.app import app
    words = ["tpusystem", *(sys.argv[1:] or [""])]
    os.environ.update(
        _TPUSYSTEM_COMPLETE="complete_bash", COMP_WORDS=shlex.join(words), COMP_CWORD=str(len(words) - 1)
    )
    try:
        app(prog_name="tpusystem")
    finally:
        print(":0")  # Falls back to file names when there is no candidate.
