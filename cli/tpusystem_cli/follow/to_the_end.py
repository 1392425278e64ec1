"""Follows a new run until it ends, fetches its results, and gives the exit code."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext

from tpusystem.api.run import Stdin
from tpusystem.client.client import Client
from tpusystem.client.runs.run import Run
from tpusystem.client.upload.packing import CodeTree
from tpusystem_cli.console.formats import Format, emit
from tpusystem_cli.console.interrupts import exiting_on_termination
from tpusystem_cli.follow.cancelling import cancelling_on_interrupt
from tpusystem_cli.follow.download import download_results
from tpusystem_cli.follow.exit_codes import exit_code
from tpusystem_cli.follow.own_system import cancel_if_stalled, remove_own_system
from tpusystem_cli.follow.run_output import RunOutput
from tpusystem_cli.follow.stdin import forwarding_stdin
from tpusystem_cli.follow.unsent_modules import name_unsent_module
from tpusystem_cli.options.workers import select_workers


def follow_run(
    client: Client,
    started: Run,
    code: CodeTree,
    rm: bool,
    downloads: Sequence[str],
    workers: str | None,
    output: Format | None,
) -> int:
    failed, stdin = threading.Event(), started.resource["spec"].get("stdin")
    with cancelling_on_interrupt(started), forwarding_stdin(started, failed) if stdin else nullcontext():
        if rm:
            threading.Thread(target=cancel_if_stalled, args=(client, started, failed), daemon=True).start()
        has_terminal = stdin == Stdin.TERMINAL
        status = RunOutput(started, select_workers(workers, None), output is not None, has_terminal).show()
    name_unsent_module(status.failure if status.exit_code else None, code)
    with exiting_on_termination():
        has_results = not status.attempt or download_results(started, downloads, workers)
    is_removed = not rm or remove_own_system(client, started, has_results)
    if output:
        emit(started.resource | {"status": status.to_resource()}, output)
    return 1 if failed.is_set() else exit_code(status) or int(not (has_results and is_removed))
