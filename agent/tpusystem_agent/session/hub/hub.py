"""The one thread through which all packets pass, and which decides when the session ends."""

import queue
import sys
import threading
import time
from collections.abc import Callable, Iterable
from contextlib import suppress

import jax

from tpusystem.model.orders import SessionTerms
from tpusystem.remote.exchange import Exchange
from tpusystem.remote.packets import Packet, Topic
from tpusystem_agent.ipc.devices import is_simulated
from tpusystem_agent.session import threads
from tpusystem_agent.session.hub.cell import Cell
from tpusystem_agent.session.hub.client_socket import ClientSocket
from tpusystem_agent.session.hub.merged_output import MergedOutput, Text
from tpusystem_agent.session.own_output import SKIPPED
from tpusystem_agent.session.peers import Peers

_TICK_SECONDS = 0.1
_LINE_PATIENCE_SECONDS = 2
_LARGEST_BACKLOG = 16 << 20


class Hub:
    def __init__(self, terms: SessionTerms, peers: Peers) -> None:
        self._terms = terms
        self._peers = peers
        # Each with the process that sent it, or None for the client.
        self._inbox: queue.SimpleQueue[tuple[int | None, Packet]] = queue.SimpleQueue()
        self._exchange = Exchange(lambda packet: self._inbox.put((None, packet)))
        greeting = {"python": sys.version_info[:2], "hosts": peers.hosts, "devices": jax.device_count()}
        greeting["platform"] = "simulated" if is_simulated() else jax.default_backend().upper()
        self._socket = ClientSocket(terms, self._exchange, greeting)
        self._output = MergedOutput(_LINE_PATIENCE_SECONDS + peers.batch_seconds)
        self._cell: Cell | None = None
        self._used_at = time.monotonic()
        self._is_skipping = self._is_closed = False

    def from_own_host(self, packet: Packet) -> None:
        self._inbox.put((0, packet))

    def start(self, to_own_host: Callable[[Packet], None]) -> threading.Thread:
        self._to_own_host = to_own_host
        self._socket.open()
        return threads.start(self._serve)

    def _serve(self) -> None:
        collector = threads.start(lambda: self._peers.collect(lambda *posted: self._inbox.put(posted)))
        while not (cause := self._cause_to_end()):
            with suppress(queue.Empty):
                process, packet = self._inbox.get(timeout=_TICK_SECONDS)
                if process is None:
                    self._from_the_client(packet)
                else:
                    self._from_a_host(process, packet)
            self._show_output(self._output.due(time.monotonic()))
            if self._cell and self._inbox.empty():
                self._follow(self._cell)
        self._to_the_hosts(Packet(Topic.END, {"cause": cause}))
        # No thread may be waiting for a key when JAX shuts down.
        while collector.is_alive():
            self._peers.close()
            collector.join(_TICK_SECONDS)

    def _cause_to_end(self) -> str | None:
        terms = self._terms
        if self._is_closed:
            return "its client closed it"
        if self._socket.seconds_away > terms.reconnect_seconds:
            return f"its client had been away for {terms.reconnect_seconds} s"
        used_at = max(self._used_at, self._socket.first_client_at)
        is_idle = not self._cell and time.monotonic() > used_at + terms.idle_seconds
        return f"it had been idle for {terms.idle_seconds} s" if is_idle else None

    def _from_the_client(self, packet: Packet) -> None:
        self._used_at = time.monotonic()
        if packet.topic == Topic.REQUEST:
            self._cell = Cell(packet["number"], self._peers.hosts, 2 * self._peers.batch_seconds)
        if packet.topic in (Topic.REQUEST, Topic.READ):
            self._to_the_hosts(packet)
        elif packet.topic == Topic.INTERRUPT and self._cell:
            self._cell.interrupt(time.monotonic())
        elif packet.topic == Topic.END:
            self._is_closed = True
        self._exchange.confirm()

    def _from_a_host(self, process: int, packet: Packet) -> None:
        if packet.topic == Topic.OUTPUT:
            for is_error, text in packet["texts"]:
                self._show_output(self._output.add(process, is_error, text, time.monotonic()))
        elif packet.topic == Topic.DISPLAY:
            self._show(packet)
        elif packet.topic == Topic.BYTES:
            self._exchange.send(packet)
        elif self._cell:
            self._cell.note(process, packet, time.monotonic())

    def _follow(self, cell: Cell) -> None:
        news = cell.for_the_client(now := time.monotonic())
        if news and news.topic == Topic.DONE:
            self._show_output(self._output.end_cell())
            self._cell, self._used_at = None, now
        else:
            for packet in cell.for_the_hosts(now):
                self._to_the_hosts(packet)
        if news:
            self._exchange.send(news)

    def _to_the_hosts(self, packet: Packet) -> None:
        self._peers.broadcast(packet)
        self._to_own_host(packet)

    def _show_output(self, texts: Iterable[Text]) -> None:
        if listed := list(texts):
            self._show(Packet(Topic.OUTPUT, {"texts": listed}))

    def _show(self, packet: Packet) -> None:
        was_skipping, self._is_skipping = self._is_skipping, self._exchange.backlog_bytes > _LARGEST_BACKLOG
        if not self._is_skipping:
            self._exchange.send(packet)
        elif not was_skipping:
            self._exchange.send(Packet(Topic.OUTPUT, {"texts": [(True, SKIPPED)]}))
