"""Follows the status of a session's TPURun."""

import threading
from collections.abc import Callable, Iterator
from contextlib import suppress

from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.client.diagnostics.explanation import is_stopping, warning_lines
from tpusystem.client.errors import ClusterError
from tpusystem.client.kube.hangup import Hangup
from tpusystem.client.kube.kinds import RUNS, SYSTEMS
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Server
from tpusystem.client.kube.watch import watch
from tpusystem.client.pod_exec.target import Target
from tpusystem.client.runs.run import Run
from tpusystem.model import gloo, labels


class SessionRun:
    def __init__(self, server: Server, handle: Run, wake: Callable[[], None]) -> None:
        self.handle = handle
        self._server = server
        self._latest = parse(TPURun, handle.resource)
        self._namespace = self._latest.metadata.namespace
        self._gone: str | None = None
        self._shown: set[object] = set()
        self._hangup = Hangup()
        threading.Thread(target=self._follow, args=(wake,), daemon=True).start()

    @property
    def attempt(self) -> int:
        return self._latest.status.attempt

    @property
    def end(self) -> str | None:
        status = self._latest.status
        return self._gone or (
            f"TPURun {self.handle.name} is over. {self._message}" if status.finished else None
        )

    def last_output(self, attempt: int) -> str:
        """Returns the last output of the worker that made the attempt fail."""
        failure = self._latest.status.failure
        return gloo.without_greetings(failure.output or "") if failure and failure.attempt == attempt else ""

    def running_target(self) -> Target | None:
        run = self._latest
        if run.status.phase is not RunPhase.RUNNING or is_stopping(run.status):
            return None
        return Target(self._server, self._namespace, run.spec.system, run)

    def is_stopping(self) -> bool:
        return is_stopping(self._latest.status)

    def loss(self, attempt: int) -> str | None:
        """Says why an attempt has ended, or returns None while that is not known."""
        status = self._latest.status
        if not self.end and status.attempt == attempt and status.phase is RunPhase.RUNNING:
            return None
        if not self.end and status.failure and status.failure.attempt >= attempt:
            return status.failure.message
        return self.end or "The session's runtime was restarted."

    def restart(self, attempt: int) -> None:
        change = {"metadata": {"annotations": {labels.RESTART_REQUEST: str(attempt)}}}
        self._server.patch(RUNS.path(self._namespace, self.handle.name), change)

    def close(self, cancel: bool) -> None:
        self._gone = "The session was closed."
        self._hangup.hang_up()
        if cancel and not self._latest.status.finished:
            with suppress(ClusterError):  # Without its client, the run ends by itself.
                self.handle.cancel()

    def take_notices(self) -> Iterator[str]:
        """Returns the warnings and diagnoses that are new since the last call."""
        status, name = self._latest.status, self.handle.name
        found: dict[object, str] = {line: f"Warning: {line}" for line in warning_lines(status.warning)}
        if diagnosis := status.diagnosis:
            key = status.attempt, diagnosis.reason, diagnosis.culprits, diagnosis.launch
            found[key] = f"{diagnosis.reason}: {diagnosis.message} `kubectl tpu why {name}` shows more."
        if status.reason == "Paused":
            found[status.attempt, status.message] = self._message
        shown, self._shown = self._shown, set(found)
        return (text for key, text in found.items() if key not in shown)

    def what_it_waits_for(self) -> str:
        status = self._latest.status
        if status.phase is RunPhase.RUNNING:
            return self._message
        return self.handle.explain(status).removeprefix("Queued: ")

    def node_of(self, process: int) -> str | None:
        with suppress(ClusterError):
            workers = (worker for one in self._system().status.slices or () for worker in one.workers or ())
            return next((worker.node for worker in workers if worker.process_index == process), None)
        return None

    @property
    def _message(self) -> str:
        return self._latest.status.message or self._latest.status.reason or ""

    def _system(self) -> TPUSystem:
        return parse(TPUSystem, self._server.get(SYSTEMS.path(self._namespace, self.handle.system)))

    def _follow(self, wake: Callable[[], None]) -> None:
        try:
            for resource in watch(self._server, RUNS, self.handle.resource, hangup=self._hangup):
                self._latest = parse(TPURun, resource)
                wake()
                if self._latest.status.finished:
                    return
        except ClusterError as error:
            self._gone = str(error)
            wake()
