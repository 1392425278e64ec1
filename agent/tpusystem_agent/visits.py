"""The Unix socket at which commands that came through `pods/exec` ask the agent about the latest run."""

import asyncio
import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tpusystem.remote.places import ASK_FOR_CONSOLE, ASK_FOR_KEPT_FILES
from tpusystem_agent import variables
from tpusystem_agent.workspace import Workspace


class Visits:
    def __init__(self, workspace: Workspace, tell_visited: Callable[[bool], None]) -> None:
        self._workspace = workspace
        self._tell_visited = tell_visited
        self._visitors = 0

    async def listen(self) -> asyncio.AbstractServer:
        return await asyncio.start_unix_server(self._serve, self._workspace.socket)

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._count(1)
        try:
            with suppress(ConnectionError, asyncio.CancelledError):
                if (question := await reader.readline()) == ASK_FOR_KEPT_FILES:
                    await self._workspace.keep_later_files()
                if question == ASK_FOR_CONSOLE:
                    await self._attach(reader, writer)
                else:
                    _answer(writer, self._place())
                    await reader.read()
        finally:
            writer.close()
            self._count(-1)

    def _count(self, change: int) -> None:
        self._visitors += change
        self._tell_visited(self._visitors > 0)

    def _place(self) -> dict[str, Any]:
        place: dict[str, Any] = {"environment": variables.beside_a_run()}
        if latest := self._workspace.latest:
            place |= vars(latest.stored) | {"is_running": latest.is_running, "variables": latest.variables}
        return place

    async def _attach(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        latest = self._workspace.latest
        if not (latest and latest.console):
            _answer(writer, {})
            return
        _answer(writer, vars(latest.stored) | {"is_free": latest.console.is_free})
        if latest.console.is_free:
            await latest.console.serve(reader, writer)


def _answer(writer: asyncio.StreamWriter, answer: dict[str, Any]) -> None:
    writer.write(json.dumps(answer).encode() + b"\n")
