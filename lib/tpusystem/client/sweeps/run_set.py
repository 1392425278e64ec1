"""A handle on the runs that have some labels, as those of a sweep do."""

import math
import os
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.run_lists import not_rerun
from tpusystem.api.selectors import Selector
from tpusystem.client.errors import ClusterError, Incomplete, NotFound, RunFailed, WaitTimeout
from tpusystem.client.kube.kinds import RUNS
from tpusystem.client.kube.parsing import parse_each
from tpusystem.client.kube.server import PARALLEL_REQUESTS, Resource, Server
from tpusystem.client.kube.watch import watch_all
from tpusystem.client.runs.results import sorted_by
from tpusystem.client.runs.run import Run
from tpusystem.model import labels
from tpusystem.model.errors import listed

_DELETED = {"phase": "Cancelled", "reason": "Deleted", "message": "It was deleted before its end was seen."}


class RunSet:
    """When a run has been rerun, the rerun takes its place in the set."""

    def __init__(
        self, server: Server, namespace: str, selector: Selector, created: Sequence[Run] = ()
    ) -> None:
        self.selector = selector
        self.name = (selector.match_labels or {}).get(labels.SWEEP) or str(selector)
        """The sweep's name, or else the selector."""
        self.created = list(created)
        """The runs that this client has just made."""
        self._server = server
        self._namespace = namespace
        self._unwatched = [run.resource for run in created]
        self._seen: dict[str, Resource] = {}

    def runs(self, sort: str | None = None) -> list[Run]:
        """Lists the runs in the sweep's order, or by a reported number. `-NAME` puts the highest first."""
        found = self._server.items(RUNS.path(self._namespace), labelSelector=str(self.selector))
        return self._handles({resource["metadata"]["name"]: resource for resource in found}, sort)

    def require(self) -> list[Run]:
        """Lists the runs, and raises `NotFound` if there are none."""
        if runs := self.runs():
            return runs
        raise self.missing()

    def changes(self, timeout: float | None = None) -> Iterator[list[TPURun]]:
        """Yields all runs, and then those that change, until all have ended or been deleted."""
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        # A watch from the runs' creation sees those that end and expire at once, but may miss a rerun. So a
        # listing follows it.
        new, self._unwatched = self._unwatched, []
        for start in (new, []) if new else ([],):
            if unfinished := (yield from self._until_ended(start, deadline - time.monotonic())):
                names = listed(sorted(unfinished))
                raise WaitTimeout(f"Waited {timeout:g} s for the runs of {self.name}. Not ended: {names}.")

    def wait(self, timeout: float | None = None, check: bool = True, sort: str | None = None) -> list[Run]:
        """Returns the runs once all have ended. With `check`, raises `RunFailed` unless all succeeded."""
        for _ in self.changes(timeout):
            pass
        runs = self.as_last_seen(sort)
        failed = [run.name for run in runs if run.resource["status"]["phase"] != RunPhase.SUCCEEDED]
        if check and failed:
            raise RunFailed(f"{len(failed):,} of {len(runs):,} runs did not succeed: {listed(failed)}.")
        return runs

    def as_last_seen(self, sort: str | None = None) -> list[Run]:
        """Returns the runs as `changes` or `wait` last saw them, including any that were deleted since."""
        return self._handles(self._seen, sort)

    def handle_of(self, name: str) -> Run:
        """The name must be one that `changes` has yielded."""
        return Run(self._server, self._seen[name])

    def cancel(self) -> list[Run]:
        """Asks the runs that have not ended to stop, and returns them at once."""
        unfinished = self.unfinished()
        # Queued runs are cancelled first, or a freed system would start one of them.
        for is_running in (False, True):
            _for_each(Run.cancel, (run for run in reversed(unfinished) if run.is_running == is_running))
        return unfinished

    def set_priority(self, priority: int) -> list[Run]:
        """Sets the priority of the runs that have not ended, and returns them."""
        unfinished = self.unfinished()
        _for_each(lambda run: run.set_priority(priority), unfinished)
        return unfinished

    def unfinished(self) -> list[Run]:
        return [run for run in self.runs() if not run.is_finished]

    def download(
        self, path: str = "", local: str | os.PathLike[str] = ".", workers: str | None = None
    ) -> list[Path]:
        """Fetches each run's files into a folder with the run's name, and returns the local paths.

        If only some runs can be fetched, it fetches those and then raises `Incomplete`.
        """
        runs = self.require()

        def fetch(run: Run) -> list[Path] | ClusterError:
            try:
                return run.download(path, f"{Path(local, run.name)}{os.sep}", workers)
            except ClusterError as error:
                return error

        with ThreadPoolExecutor(PARALLEL_REQUESTS) as threads:
            results = list(threads.map(fetch, runs))
        lacking = {
            run.name: one for run, one in zip(runs, results, strict=True) if isinstance(one, Exception)
        }
        if len(lacking) == len(runs):
            raise next(iter(lacking.values()))
        if lacking:
            raise Incomplete(
                f"{len(runs) - len(lacking):,} of {len(runs):,} runs were fetched, "
                f"and not {listed(lacking)}. {next(iter(lacking.values()))}"
            )
        return [written for one in results if isinstance(one, list) for written in one]

    def missing(self) -> NotFound:
        found = self._server.items(RUNS.path(self._namespace), metadata_only=True, labelSelector=labels.SWEEP)
        sweeps = sorted({one["metadata"]["labels"][labels.SWEEP] for one in found})
        advice = (
            f" A sweep's runs have {labels.SWEEP}=NAME, where NAME is {listed(sweeps, 'or')}."
            if sweeps
            else ""
        )
        return NotFound(f"No run in the namespace {self._namespace} has the labels {self.selector}.{advice}")

    def __repr__(self) -> str:
        return f"RunSet({str(self.selector)!r})"

    def _until_ended(self, start: list[Resource], seconds: float) -> Generator[list[TPURun], None, set[str]]:
        """Returns the names of those that had not ended in time."""
        unfinished: set[str] = set()
        unconfirmed: dict[str, Resource | None] = dict.fromkeys(self._seen)
        for news in watch_all(self._server, RUNS, self._namespace, str(self.selector), start, seconds):
            batch, unconfirmed = unconfirmed | news, {}
            for name, resource in batch.items():
                self._seen[name] = resource or _as_deleted(self._seen[name])
            changed = parse_each(TPURun, (self._seen[name] for name in batch))
            unfinished -= batch.keys()
            unfinished |= {run.metadata.name for run in changed if not run.status.finished}
            yield changed
            if not unfinished:
                break
        return unfinished

    def _handles(self, resources: dict[str, Resource], sort: str | None) -> list[Run]:
        latest = not_rerun(parse_each(TPURun, resources.values()))
        ordered = sorted_by(latest, sort) if sort else latest
        return [Run(self._server, resources[run.metadata.name]) for run in ordered]


def _as_deleted(resource: Resource) -> Resource:
    status = resource.get("status", {})
    return resource if "completionTime" in status else resource | {"status": status | _DELETED}


def _for_each(act: Callable[[Run], None], runs: Iterable[Run]) -> None:
    def unless_deleted(run: Run) -> None:
        with suppress(NotFound):
            act(run)

    with ThreadPoolExecutor(PARALLEL_REQUESTS) as threads:
        list(threads.map(unless_deleted, runs))
