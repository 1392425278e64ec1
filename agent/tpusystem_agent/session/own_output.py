"""What this host prints, as the agent hands it back. So it covers native code and child processes too."""

import codecs
import contextlib
import itertools
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path

from tpusystem.model import gloo
from tpusystem.remote.frames import FrameKind, SocketStream
from tpusystem.remote.packets import Packet, Topic
from tpusystem.remote.places import ASK_FOR_OUTPUT, ask_agent
from tpusystem_agent.session import threads

_BATCH_CHARACTERS = 1 << 18
SKIPPED = "\n[Output came too fast, and some is left out here. `kubectl tpu logs` has it.]\n"


class OwnOutput:
    def __init__(self, work: Path, post: Callable[[Packet], None], batch_seconds: float) -> None:
        """With `batch_seconds`, text is posted no more often than that, and a flood is cut."""
        self._post = post
        self._batch_seconds = batch_seconds
        self._agent = ask_agent(work, ASK_FOR_OUTPUT)[0]
        self._batch: list[tuple[bool, str]] = []
        self._characters = 0
        self._changed = threading.Condition()
        self._asked = self._answered = 0
        threads.start(self._read)
        if batch_seconds:
            threads.start(self._post_batches)

    def publish(self, packet: Packet) -> None:
        """After all that has been printed so far."""
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):  # A cell may have put anything there.
                stream.flush()
        with self._changed:
            self._asked = asked = self._asked + 1
            self._agent.sendall(b"?")
            self._changed.wait_for(lambda: self._answered >= asked)
            self._flush()
            self._post(packet)

    def _read(self) -> None:
        stream, decoder = SocketStream(self._agent), codecs.getincrementaldecoder("utf-8")
        decoders = {FrameKind.DATA: decoder("replace"), FrameKind.ERROR_OUTPUT: decoder("replace")}
        filters = {kind: gloo.GreetingFilter() for kind in decoders}
        while True:
            kind, data = stream.receive()
            with self._changed:
                if kind is FrameKind.END:
                    self._answered += 1
                elif text := filters[kind].feed(decoders[kind].decode(data)) if data else SKIPPED:
                    self._add(kind is not FrameKind.DATA, text)
                self._changed.notify_all()

    def _add(self, is_error: bool, text: str) -> None:
        if self._characters < _BATCH_CHARACTERS:
            self._batch.append((is_error, text))
        elif self._batch[-1] != (True, SKIPPED):
            self._batch.append((True, SKIPPED))
        self._characters += len(text)
        if not self._batch_seconds:
            self._flush()

    def _post_batches(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._batch)
            time.sleep(self._batch_seconds)
            with self._changed:
                self._flush()

    def _flush(self) -> None:
        runs = itertools.groupby(self._batch, lambda entry: entry[0])
        if texts := [(is_error, "".join(text for _, text in run)) for is_error, run in runs]:
            self._batch, self._characters = [], 0
            self._post(Packet(Topic.OUTPUT, {"texts": texts}))
