"""Tells the workers that their files have arrived, so that they stop holding them.

A shutdown or an edit may be waiting for just that, and would take the pods from under the rest of the
download. So one worker that holds outputs gets its receipt only at the end.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tpusystem.api.run import TPURun
from tpusystem.client.errors import ClusterError
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.copying import warn
from tpusystem.model.worker_ranges import from_ranges


class Receipts:
    def __init__(self, run: TPURun | None) -> None:
        held = run.status.held_outputs if run else None
        self.holders = frozenset(from_ranges(held.workers) if held else ())
        self.emptied: set[str] = set()
        """The workers that have no unfetched outputs of the run left."""
        self._last: tuple[Channel, str] | None = None
        self._lock = threading.Lock()

    @contextmanager
    def closing(self, channel: Channel) -> Iterator[Channel]:
        """Like `with channel`, but it leaves open the one that waits for the last receipt."""
        with ExitStack() as opened:
            yield opened.enter_context(channel)
            if self._last and self._last[0] is channel:
                opened.pop_all()

    def send(self, channel: Channel, worker: str) -> None:
        with self._lock:
            if worker in self.holders and self._last is None:
                self._last = channel, worker
                return
        self._send_now(channel, worker)

    def send_last(self) -> None:
        if self._last:
            channel, worker = self._last
            try:
                with channel:
                    self._send_now(channel, worker)
            except ClusterError as error:
                warn(f"The files of worker {worker} have arrived, but it may still hold them. {error}")

    def close(self) -> None:
        """Without its receipt, the last worker goes on holding its outputs."""
        if self._last:
            self._last[0].close()

    def _send_now(self, channel: Channel, worker: str) -> None:
        channel.send_message(received=True)
        answer = channel.receive_message()
        if "warning" in answer:
            warn(str(answer["warning"]))
        if not answer.get("unfetched"):
            self.emptied.add(worker)
