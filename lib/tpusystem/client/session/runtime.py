"""One attempt of a session, which holds its variables. Sends it requests, and waits for them to finish."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tpusystem.client.logs.terminal_text import without_control_codes
from tpusystem.client.session.connection import HubConnection
from tpusystem.client.session.errors import RemoteError, SessionError, StateLost
from tpusystem.client.session.listener import Display, Listener
from tpusystem.client.session.session_run import SessionRun
from tpusystem.client.session.wakeups import Wakeups
from tpusystem.client.session.wording import VARIABLES_ARE_GONE, Wording, raised_in
from tpusystem.remote.packets import Packet, Topic, Work

_STOP_SECONDS = 5
_NOTICEABLE_SECONDS = 10
_NOT_STOPPED = (
    "The cell has not stopped yet. Interrupt it again to restart the session, and lose its variables."
)
_QUOTED_LINES = 20


class Runtime:
    def __init__(
        self, run: SessionRun, connection: HubConnection, wakeups: Wakeups, listener: Callable[[], Listener]
    ) -> None:
        self.python: tuple[int, ...] = tuple(connection.greeting["python"])
        self.hosts: int = connection.greeting["hosts"]
        self.has_cloudpickle = False
        self.is_abandoned = False
        """True once the user has been told that this runtime is gone."""
        self._run = run
        self._connection = connection
        self._wakeups = wakeups
        self._listener = listener
        self._wording = Wording(self.hosts, run.node_of)
        self._number = 0
        self._reported_loss_at: float | None = None
        self._is_busy = False

    def request(self, work: Work, payload: bytes, **fields: Any) -> list[list[int] | None]:
        """Returns the sizes of each host's result, or None for a host that has none."""
        with self._wakeups.taking_ctrl_c():
            if self._is_busy:
                # The last request is still running, because its caller left with an error.
                self._connection.exchange.send(Packet(Topic.INTERRUPT))
                self._wait_until_done()
            self._number, self._is_busy = self._number + 1, True
            request = Packet(Topic.REQUEST, {"number": self._number, "work": work, **fields}, payload)
            self._connection.exchange.send(request)
            done, was_interrupted = self._wait_until_done()
        raised = raised_in(done)
        if was_interrupted:
            if others := [one for one in raised if one.name != "KeyboardInterrupt"]:
                self._listener().notice(self._wording.report(others))
            place = next((one.traceback for one in raised if one not in others), "")
            raise KeyboardInterrupt(without_control_codes(place))
        if raised:
            raise RemoteError(self._wording.report(raised), raised)
        return list(done["sizes"])

    def read(self, ranges: Sequence[tuple[int, int, int, int]]) -> dict[int, bytes]:
        """A range is (process, part, offset, size). Returns each process's ranges as one run of bytes."""
        answers: dict[int, bytes] = {}
        expected = len({process for process, *_ in ranges})
        self._connection.exchange.send(Packet(Topic.READ, {"number": self._number, "ranges": ranges}))
        with self._wakeups.taking_ctrl_c():
            for packet in self._packets():
                if self._wakeups.take_interrupt():
                    raise KeyboardInterrupt
                if packet and packet.topic == Topic.BYTES:
                    if error := packet.fields.get("error"):
                        raise SessionError(f"The result could not be read: {error['message']}")
                    answers[packet["process"]] = packet.payload
                if len(answers) == expected:
                    break
        return answers

    def restart(self) -> None:
        self._run.restart(self._connection.attempt)
        self.is_abandoned = True

    def _wait_until_done(self) -> tuple[Packet, bool]:
        interrupted_at, is_warned = None, False
        for packet in self._packets():
            if packet and packet.topic == Topic.DONE:
                break
            if packet and packet.topic == Topic.RAISED:
                summaries = (self._wording.summary(one).rstrip(".") for one in raised_in(packet)[:1])
                self._listener().notice(f"{next(summaries)}. Other hosts are still running the cell.")
            if self._wakeups.take_interrupt():
                if is_warned:
                    self.restart()
                    raise StateLost(f"The session restarts, as the cell did not stop. {VARIABLES_ARE_GONE}")
                interrupted_at = interrupted_at or time.monotonic()
                self._connection.exchange.send(Packet(Topic.INTERRUPT))
            if interrupted_at and not is_warned and time.monotonic() > interrupted_at + _STOP_SECONDS:
                is_warned = True
                self._listener().notice(_NOT_STOPPED)
        assert packet
        self._is_busy = False
        if waiting := packet.fields.get("waiting"):
            raised = raised_in(packet)
            message = self._wording.left_waiting(packet["missing"], waiting, raised)
            self.restart()
            raise StateLost(message, raised)
        return packet, self._wakeups.take_interrupt() or interrupted_at is not None

    def _packets(self) -> Iterator[Packet | None]:
        """Yields the current request's packets, and None while it waits. It also shows any output."""
        while True:
            if packet := self._connection.take():
                self._show(packet)
                yield packet if packet.fields.get("number") == self._number else None
            else:
                self._check()
                yield None
                self._wakeups.wait()

    def _show(self, packet: Packet) -> None:
        listener = self._listener()
        if packet.topic == Topic.OUTPUT:
            for is_error, text in packet["texts"]:
                listener.output(text, is_error)
        elif packet.topic == Topic.DISPLAY and "clear" in packet.fields:
            listener.clear(packet["clear"]["wait"])
        elif packet.topic == Topic.DISPLAY:
            known = {name: value for name, value in packet.fields.items() if name in Display.__annotations__}
            listener.display(Display(**json.loads(packet.payload), **known))

    def _check(self) -> None:
        connection = self._connection
        if loss := self._run.loss(connection.attempt):
            self.is_abandoned = True
            last_lines = self._run.last_output(connection.attempt).splitlines()[-_QUOTED_LINES:]
            raise StateLost("\n".join([f"{loss} {VARIABLES_ARE_GONE}", *last_lines]))
        if connection.error:
            raise connection.error
        for notice in self._run.take_notices():
            self._listener().notice(notice)
        lost_at = connection.lost_at
        is_new = lost_at != self._reported_loss_at and not self._run.is_stopping()
        if lost_at and is_new and time.monotonic() > lost_at + _NOTICEABLE_SECONDS:
            self._reported_loss_at = lost_at
            self._listener().notice("The connection to the session is lost. Trying again.")
