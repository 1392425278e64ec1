"""A handle on one TPURun."""

import os
import warnings
from collections.abc import Callable, Generator, Iterator
from contextlib import closing, suppress
from itertools import filterfalse
from pathlib import Path

from tpusystem.api.run import RunPhase, RunStatus, Stdin, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import (
    ClusterError,
    ClusterWarning,
    Conflict,
    NotInstalled,
    RunFailed,
    WaitTimeout,
)
from tpusystem.client.kube.kinds import RUNS, SYSTEMS
from tpusystem.client.kube.parsing import parse, parse_each
from tpusystem.client.kube.run_listing import is_finished, is_running, system_of
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.kube.watch import watch
from tpusystem.client.logs.following import Event, RunFollower
from tpusystem.client.logs.log_lines import Gap, OutputLine
from tpusystem.client.logs.stored_log import Bookmarks
from tpusystem.client.logs.tail import tail_of
from tpusystem.client.pod_exec import debugging, downloading
from tpusystem.client.pod_exec.relay import to_own_output
from tpusystem.client.pod_exec.target import Target
from tpusystem.client.runs.curves import read_curves
from tpusystem.client.runs.positions import QueuePosition, positions
from tpusystem.client.runs.results import reported_numbers
from tpusystem.client.systems import held_outputs
from tpusystem.client.systems.status import UNSEEN, advice_if_shut_down
from tpusystem.client.systems.workers import Selection
from tpusystem.model import labels
from tpusystem.model.curves import Curves
from tpusystem.model.errors import InvalidSpec
from tpusystem.remote.transfer import Progress


class Run:
    def __init__(self, server: Server, resource: Resource, uploaded_bytes: int = 0) -> None:
        self.resource = resource
        """The resource as it was last read. The properties use it, and make no request."""
        self.name: str = resource["metadata"]["name"]
        """The name of the TPURun."""
        self.uploaded_bytes = uploaded_bytes
        """How much code had to be sent, after compression."""
        self._server = server
        self._path = RUNS.path(resource["metadata"]["namespace"], self.name)

    @property
    def system(self) -> str:
        """The system that the run names, is on or last ran on. It is empty if there is none yet."""
        return system_of(self.resource)

    @property
    def is_running(self) -> bool:
        return is_running(self.resource)

    @property
    def is_finished(self) -> bool:
        return is_finished(self.resource)

    @property
    def values(self) -> dict[str, str]:
        """The values that its sweep gave it, as text."""
        return dict(self.resource["spec"].get("sweep", {}).get("values", {}))

    @property
    def reported(self) -> dict[str, float]:
        """The latest numbers that its program gave to `tpusystem.report`."""
        return reported_numbers(parse(TPURun, self.resource).status)

    def curves(self) -> dict[int, Curves]:
        """Returns the history of the reported numbers, by attempt and then by name.

        Each point has `time`, `step` and `value`.
        """
        metadata = self.resource["metadata"]
        return read_curves(self._server, metadata["namespace"], self.name, metadata["uid"])

    def status(self) -> RunStatus:
        """Reads the run's status, which has fields such as `phase`, `progress`, `time` and `diagnosis`."""
        self.resource = self._server.get(self._path)
        return parse(TPURun, self.resource).status

    def cancel(self) -> None:
        """Asks the workers to stop, and returns at once."""
        self._server.patch(self._path, {"spec": {"cancel": True}})

    def set_priority(self, priority: int) -> None:
        """Changes the run's priority. A higher one goes first."""
        self.resource = self._server.patch(self._path, {"spec": {"priority": priority}})
        if "priority" not in self.resource["spec"]:
            raise NotInstalled(
                "The cluster has a release of tpusystem without priorities. Upgrade its chart."
            )

    def position(self) -> QueuePosition | None:
        """Returns the run's position in the queue, or None if it is not waiting.

        The result has its `place`, the runs `ahead` of it, and the `holders` of the systems that it could
        use.
        """
        namespace = self.resource["metadata"]["namespace"]
        unfinished = filterfalse(is_finished, self._server.items(RUNS.path(namespace)))
        # Other people's malformed resources are skipped without a warning.
        runs = parse_each(TPURun, unfinished, quietly=True)
        systems = parse_each(TPUSystem, self._server.items(SYSTEMS.path(namespace)), quietly=True)
        return positions([parse(TPURun, self.resource)], runs, systems).get(self.name)

    def wait(self, timeout: float | None = None, check: bool = True) -> RunStatus:
        """Waits for the run to end, and returns its final status.

        With `check`, it raises `RunFailed` unless the run succeeded.
        """
        for resource in watch(self._server, RUNS, self.resource, timeout):
            self.resource = resource
            status = parse(TPURun, self.resource).status
            if status.finished:
                if check and status.phase is not RunPhase.SUCCEEDED:
                    raise RunFailed(f"TPURun {self.name} did not succeed. {situation(status)}")
                return status
        raise WaitTimeout(f"Waited {timeout:g} s for TPURun {self.name} to end. {self.explain(status)}")

    def wait_until(self, holds: Callable[[RunStatus], bool], timeout: float) -> RunStatus:
        """Returns the first status for which it holds, or else the latest."""
        for resource in watch(self._server, RUNS, self.resource, timeout):
            if holds(status := parse(TPURun, resource).status):
                break
        return status

    def explain(self, status: RunStatus) -> str:
        """Returns `situation`, plus the run's place in the queue or advice if its system is shut down."""
        sentence, more = situation(status), None
        if status.phase is not RunPhase.QUEUED or "kubectl tpu init" in sentence:
            return sentence
        with suppress(ClusterError):
            if name := self.resource["spec"].get("system"):
                system = self._server.get(SYSTEMS.path(self.resource["metadata"]["namespace"], name))
                more = advice_if_shut_down(system)
            if not more and status.reason == "Behind":
                more = str(self.position() or "")
        return f"{sentence} {more or ''}".rstrip()

    def output(self, workers: str | None = None, follow: bool = True) -> Iterator[OutputLine]:
        """Yields the output of JAX process 0, or of `workers`, which is `"all"` or ids such as `"0,2-3"`.

        Each line has `text`, `is_error`, `attempt`, `pod` and `worker`. With `follow`, it continues until the
        run ends.
        """
        with closing(self.events(None if workers is None else Selection.parse(workers), follow)) as events:
            for event in events:
                if isinstance(event, list):
                    yield from event
                elif isinstance(event, Gap):
                    warnings.warn(event.message, ClusterWarning, stacklevel=2)

    def events(
        self, workers: Selection | None = None, follow: bool = True, tail: int | None = None
    ) -> Generator[Event, None, None]:
        """Yields output in batches, with every change of status in between. `tail` limits the past output."""
        if not follow or tail is not None:
            self.status()
        parse(TPURun, self.resource)  # Raises `Malformed` here, and not an error of pydantic's from a thread.

        def read(bookmarks: Bookmarks, follows: bool) -> Generator[Event, None, None]:
            return RunFollower(self._server, self.resource, workers, self._note, bookmarks).events(follows)

        return read(Bookmarks(), follow) if tail is None else tail_of(read, tail, follow)

    def download(
        self,
        path: str = "",
        local: str | os.PathLike[str] = ".",
        workers: str | None = None,
        progress: Progress | None = None,
    ) -> list[Path]:
        """Fetches a file or a folder, by default the run's whole output folder. Returns the local paths."""
        if not self.status().attempt:
            raise Conflict(f"TPURun {self.name} has not started, so it has no files.")
        with self.target() as target:
            return downloading.download(
                target, path, local, None if workers is None else Selection.parse(workers), progress
            )

    def wait_until_released(self, timeout: float) -> bool:
        return held_outputs.wait_until_released(self._server, self.resource, timeout)

    def end_download(self) -> None:
        """Tells the operator that `spec.download` has been fetched, so the run may expire."""
        with suppress(ClusterError):  # If this fails, the run expires a day later.
            self._server.patch(self._path, {"metadata": {"annotations": {labels.DOWNLOADED: "true"}}})

    def attach(self, input: bytes | None = None) -> None:
        """Sends `input`, or else this process's own input, to the run, and waits for its end.

        The run must have been started with `stdin="Pipe"` or `stdin="Terminal"`.
        """
        stdin = parse(TPURun, self.resource).spec.stdin
        if stdin is None:
            raise InvalidSpec(f"TPURun {self.name} takes no input. Start it with `stdin`, or with -i.")
        is_own_terminal = stdin is Stdin.TERMINAL and input is None and os.isatty(0)
        write = to_own_output if input is None else lambda *_: None
        debugging.attach(self.latest_target, 0 if input is None else input, write, is_own_terminal)

    def debug(self, commands: str, worker: str | int | None = None) -> str:
        """Waits until a worker is paused, gives its debugger `commands`, and returns what that printed."""
        printed = bytearray()
        lines = f"{commands.rstrip()}\n".encode()
        debugging.debug(
            self.latest_target, worker, lines, lambda data, _: printed.extend(data), lambda _: None
        )
        return printed.decode(errors="replace")

    def resume(self) -> list[str]:
        """Lets all workers that are paused in a debugger continue, and returns their names.

        To continue a run that has ended, use the client's `resume`.
        """
        return debugging.resume(self.latest_target())

    def target(self) -> Target:
        run = parse(TPURun, self.resource)
        return Target(self._server, run.metadata.namespace, self.system, run)

    def latest_target(self) -> Target:
        self.status()
        return self.target()

    def _note(self, resource: Resource) -> None:
        self.resource = resource

    def __repr__(self) -> str:
        return f"Run({self.name!r}, system={self.system!r})"


def situation(status: RunStatus) -> str:
    """What the run is doing or waiting for, or how it ended, as a sentence."""
    return f"{status.phase.value}: {status.message or status.reason}" if status.phase else UNSEEN
