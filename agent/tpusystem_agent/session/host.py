"""One host's part: its main thread does what is requested, while another answers the hub."""

import queue
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

from tpusystem.remote.packets import Packet, Topic
from tpusystem_agent.injected.recorder import current
from tpusystem_agent.ipc import events
from tpusystem_agent.session.interpreter import errors
from tpusystem_agent.session.interpreter.interpreter import Interpreter
from tpusystem_agent.session.interpreter.results import Result
from tpusystem_agent.session.interruption import Interruption

_ACTIVITY_SECONDS = 1

Send = Callable[[Packet], None]


class Host:
    def __init__(self, process: int, interpreter: Interpreter, publish: Send, post: Send) -> None:
        """`publish` waits for earlier output, and `post` does not."""
        self._process = process
        self._interpreter = interpreter
        self._publish = publish
        self._post = post
        self._requests: queue.SimpleQueue[Packet] = queue.SimpleQueue()
        self._number = 0
        self._interruption = Interruption()
        self._result: Result | None = None

    def serve(self) -> None:
        """On the main thread, until the session ends."""
        while (request := self._next_request()).topic != Topic.END:
            outcome = self._carry_out(request)
            self._publish(Packet(Topic.DONE, outcome | self._position()))

    def receive(self, packet: Packet) -> None:
        if packet.topic == Topic.REQUEST:
            self._number, self._interruption, self._result = packet["number"], Interruption(), None
            self._requests.put(packet)
        elif packet.topic == Topic.READ:
            self._read(packet)
        elif packet.topic == Topic.STOP_AT:
            self._interruption.stop_at(packet["launch"])
        elif packet.topic == Topic.SIGNAL:
            self._interruption.signal()
        elif packet.topic == Topic.END:
            events.send_once(events.SessionEnded(packet["cause"]))
            self._interruption.hold()
            self._interruption.signal()
            self._requests.put(packet)
        else:
            if is_held := packet.topic == Topic.HOLD:
                self._interruption.hold()
            self._post(Packet(Topic.POSITION, {"is_held": is_held} | self._position()))

    def _next_request(self) -> Packet:
        while True:
            try:
                return self._requests.get(timeout=_ACTIVITY_SECONDS)
            except queue.Empty:
                # Waiting for a person is no hang.
                if current.active:
                    current.active.note_activity()

    def _carry_out(self, request: Packet) -> dict[str, Any]:
        interruption = self._interruption
        try:
            try:
                self._result = interruption.run(lambda: self._interpreter.carry_out(request))
            finally:
                interruption.finish()
        except BaseException as error:
            return {"error": errors.describe(error)}
        return {"sizes": self._result.first_sizes} if self._result else {}

    def _position(self) -> dict[str, Any]:
        return {"number": self._number, "position": asdict(self._interruption.position())}

    def _read(self, packet: Packet) -> None:
        if not (ranges := [rest for process, *rest in packet["ranges"] if process == self._process]):
            return
        fields = {"number": packet["number"], "process": self._process}
        try:
            assert self._result
            data = b"".join(self._result.read(*one) for one in ranges)
        except Exception as error:  # A thread of the program may have deleted the array meanwhile.
            fields["error"], data = errors.describe(error), b""
        self._post(Packet(Topic.BYTES, fields, data))
