"""Provides a runtime for each request: the current one, the run's next attempt, or a new run's."""

import math
import secrets
import time
from collections.abc import Callable

from tpusystem.client.errors import RunFailed, WaitTimeout
from tpusystem.client.kube.server import Server
from tpusystem.client.runs.run import Run
from tpusystem.client.session.connection import HubConnection
from tpusystem.client.session.listener import Listener
from tpusystem.client.session.runtime import Runtime
from tpusystem.client.session.session_run import SessionRun
from tpusystem.client.session.wakeups import Wakeups
from tpusystem.remote.packets import Packet, Topic

_EXPLAIN_SECONDS = 1
_CLOSE_SECONDS = 1.5
_MOST_FALSE_STARTS = 3


class RuntimeKeeper:
    def __init__(self, server: Server, start: Callable[[str], Run], listener: Callable[[], Listener]) -> None:
        """`start` creates a run that accepts the given session key."""
        self.wakeups = Wakeups()
        self.run: SessionRun | None = None
        self._server = server
        self._start = start
        self._listener = listener
        self._key = ""
        self._connection: HubConnection | None = None
        self._runtime: Runtime | None = None
        self._last_attempt = 0

    @property
    def live(self) -> Runtime | None:
        run, connection, runtime = self.run, self._connection, self._runtime
        if not (run and connection and runtime) or runtime.is_abandoned:
            return None
        return None if run.is_stopping() or run.loss(connection.attempt) else runtime

    def ensure_runtime(self, timeout: float | None) -> Runtime:
        self.wakeups.take_interrupt()
        if runtime := self.live:
            return runtime
        try:
            return self._wait(time.monotonic() + (math.inf if timeout is None else timeout))
        except BaseException:
            # The run is cancelled, because nobody would use the chips that it is waiting for.
            self.close()
            raise

    def close(self) -> None:
        """Any thread may call it."""
        run, connection = self.run, self._connection
        end_was_delivered = False
        if connection and self.live:
            connection.exchange.send(Packet(Topic.END))
            end_was_delivered = connection.exchange.wait_until_taken(_CLOSE_SECONDS)
        self.run = self._connection = self._runtime = None
        if connection:
            connection.close()
        if run:
            run.close(cancel=not end_was_delivered)

    def _wait(self, deadline: float) -> Runtime:
        started, said, explain_at = time.monotonic(), "", time.monotonic() + _EXPLAIN_SECONDS
        while self.run and self._runtime and not self._release_lost_runtime(self.run):
            self._pause()
        run = self.run if self.run and not self.run.end else self._start_a_run()
        last_chance = self._last_attempt + _MOST_FALSE_STARTS
        while not (runtime := self._connect(run)):
            if failure := run.end or (run.attempt > last_chance and run.loss(last_chance)):
                output = run.last_output(min(run.attempt, last_chance))
                raise RunFailed(f"The session could not start. {failure}\n{output}".strip())
            if time.monotonic() > deadline:
                raise WaitTimeout(
                    f"Waited {deadline - started:.0f} s for a session. {run.what_it_waits_for()}"
                )
            if time.monotonic() > explain_at:
                if (message := run.what_it_waits_for()) != said:
                    self._listener().waiting(said := message)
                explain_at = time.monotonic() + _EXPLAIN_SECONDS
            self._pause()
        return runtime

    def _pause(self) -> None:
        self.wakeups.wait()
        if self.wakeups.take_interrupt():
            raise KeyboardInterrupt

    def _release_lost_runtime(self, run: SessionRun) -> bool:
        """Returns False while the operator is still finding out what went wrong."""
        assert self._runtime and self._connection
        if not self._runtime.is_abandoned:
            if not (loss := run.loss(self._connection.attempt)):
                return self.live is not None
            self._listener().state_lost(f"{loss} All variables from earlier cells are gone.")
        self._connection.close()
        self._runtime = self._connection = None
        return True

    def _start_a_run(self) -> SessionRun:
        self.close()
        self._key, self._last_attempt = secrets.token_hex(32), 0
        self.run = SessionRun(self._server, self._start(self._key), self.wakeups.wake)
        return self.run

    def _connect(self, run: SessionRun) -> Runtime | None:
        if self._runtime:
            return self._runtime
        if (target := run.running_target()) and target.run and target.run.status.attempt > self._last_attempt:
            if self._connection:
                self._connection.close()
            self._connection = HubConnection(target, self._key, self.wakeups.wake)
            self._last_attempt = self._connection.attempt
        if (connection := self._connection) and connection.error:
            raise connection.error
        if connection and (greeting := connection.greeting):
            self._runtime = Runtime(run, connection, self.wakeups, self._listener)
            hosts = f"{greeting['hosts']} host{'s' * (greeting['hosts'] > 1)}"
            devices = f"{greeting['devices']} {greeting['platform']} device{'s' * (greeting['devices'] > 1)}"
            self._listener().connected(
                f"TPURun {run.handle.name} is on {run.handle.system}: {hosts}, {devices}."
            )
        return self._runtime
