"""The Unix socket at which commands that came through `pods/exec` ask the agent about the latest run."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from tpusystem.model import marks
from tpusystem.remote.frames import FrameKind, frame
from tpusystem.remote.places import ASK_FOR_CONSOLE, ASK_FOR_KEPT_FILES, ASK_FOR_OUTPUT, ASK_FOR_SESSION
from tpusystem_agent.ipc.devices import beside_a_run
from tpusystem_agent.supervisor.disk.result_store import ResultStore
from tpusystem_agent.supervisor.disk.stored_attempt import StoredAttempt
from tpusystem_agent.supervisor.latest_attempt import LatestAttempt

_UNREAD_BYTES = 8 << 20


class ControlSocket:
    def __init__(self, path: Path, results: ResultStore, update_report: Callable[..., None]) -> None:
        self.latest: LatestAttempt | None = None
        self._path = path
        self._results = results
        self._update_report = update_report
        self._visitors = 0

    async def listen(self) -> asyncio.AbstractServer:
        return await asyncio.start_unix_server(self._serve, self._path)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._count_visitors(1)
        try:
            with suppress(ConnectionError, asyncio.CancelledError):
                question = await reader.readline()
                if question == ASK_FOR_KEPT_FILES and (ended := self.ended_attempt()):
                    await self._results.keep_later_files(ended)
                if question == ASK_FOR_CONSOLE:
                    await self._attach(reader, writer)
                elif question == ASK_FOR_SESSION:
                    await self._attend_the_session(reader, writer)
                elif question == ASK_FOR_OUTPUT:
                    await self._return_output(reader, writer)
                else:
                    _answer(writer, self._place())
                    await reader.read()
        finally:
            writer.close()
            self._count_visitors(-1)

    def _count_visitors(self, change: int) -> None:
        self._visitors += change
        self._update_report(visited=self._visitors > 0)
        self._results.count_again(self.ended_attempt())

    def ended_attempt(self) -> StoredAttempt | None:
        return self.latest.stored if self.latest and not self.latest.is_running else None

    def _place(self) -> dict[str, Any]:
        place: dict[str, Any] = {"environment": beside_a_run()}
        if latest := self.latest:
            place |= vars(latest.stored) | {"is_running": latest.is_running, "variables": latest.variables}
            if latest.is_running:
                notices = {notice.reason.value: notice.message for notice in latest.events.notices()}
                place |= {"sockets": latest.events.sockets(), "notices": notices}
        return place

    async def _attach(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        latest = self.latest
        if not (latest and latest.console):
            _answer(writer, {})
            return
        _answer(writer, vars(latest.stored) | {"is_free": latest.console.is_free})
        if latest.console.is_free:
            await latest.console.serve(reader, writer)

    async def _attend_the_session(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        latest = self.latest
        if not (latest and latest.session and latest.is_running):
            _answer(writer, {})
            return
        _answer(writer, vars(latest.stored) | {"sockets": latest.events.sockets()})
        latest.session.clients += 1
        try:
            await reader.read()
        finally:
            latest.session.clients -= 1

    async def _return_output(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Sends a session its own output. If it read its pipes itself, a crash would lose the last lines."""
        output = self.latest.session_output if self.latest else None
        _answer(writer, {})
        if output is None or output.tap:
            return
        is_skipping = False

        def send(kind: marks.LineKind, data: bytes) -> None:
            nonlocal is_skipping
            if writer.is_closing():
                return
            was_skipping, is_skipping = is_skipping, writer.transport.get_write_buffer_size() > _UNREAD_BYTES
            if not is_skipping:
                writer.write(
                    frame(FrameKind.DATA if kind is marks.LineKind.OUT else FrameKind.ERROR_OUTPUT, data)
                )
            elif not was_skipping:
                writer.write(frame(FrameKind.MESSAGE))

        # What was printed before belongs to no cell.
        output.drain()
        output.tap = send
        try:
            while await reader.read(1):
                output.drain()
                writer.write(frame(FrameKind.END))
        finally:
            output.tap = None


def _answer(writer: asyncio.StreamWriter, answer: dict[str, Any]) -> None:
    writer.write(json.dumps(answer).encode() + b"\n")
