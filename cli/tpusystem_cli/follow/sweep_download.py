"""Fetches each run of a sweep as soon as it ends, so that the pods need not hold them all."""

import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from tpusystem.api.run import TPURun
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem_cli.console import terminal
from tpusystem_cli.follow.download import download_results

_AT_ONCE = 4


class SweepDownload:
    def __init__(self, runs: RunSet, paths: Sequence[str], workers: str | None) -> None:
        self._runs = runs
        self._paths = paths
        self._workers = workers
        self._threads = ThreadPoolExecutor(_AT_ONCE)
        self._begun: dict[str, Future[bool]] = {}

    def note_changes(self, changed: Sequence[TPURun]) -> None:
        for run in changed if self._paths else ():
            name = run.metadata.name
            if run.status.finished and name not in self._begun:
                self._begun[name] = self._threads.submit(
                    download_results,
                    self._runs.handle_of(name),
                    self._paths,
                    self._workers,
                    f"{name}{os.sep}",
                )

    def wait(self) -> bool:
        """Returns whether every download is complete. Runs that have been rerun do not count."""
        came = {name: download.result() for name, download in self._begun.items()}
        runs = self._runs.as_last_seen() if self._paths else []
        if lacking := sum(not came.get(run.name) for run in runs):
            terminal.error(
                f"The downloads of {lacking:,} of {terminal.count(len(runs), 'run')} are incomplete."
            )
        return not lacking

    def __enter__(self) -> "SweepDownload":
        return self

    def __exit__(self, *_: object) -> None:
        self._threads.shutdown(cancel_futures=True)
