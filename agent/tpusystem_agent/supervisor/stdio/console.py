"""Standard input for process 0, and perhaps a terminal, to which one client at a time is attached."""

import asyncio
import fcntl
import os
import termios
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tpusystem.remote.commands import take_the_terminal
from tpusystem.remote.frames import CHUNK_BYTES, HEADER, FrameKind
from tpusystem_agent.supervisor.processes import tasks

PATIENCE_SECONDS = 120
_END_OF_FILE = b"\x04"
_LAST_READS = 64


class Console:
    def __init__(self, is_terminal: bool, log: Callable[[bytes], None]) -> None:
        self.is_terminal = is_terminal
        self._log = log
        self._client: asyncio.StreamWriter | None = None
        self._serving: asyncio.Task[None] | None = None
        self._attached = asyncio.Event()
        self._ours: int | None
        if is_terminal:
            self._ours, self.theirs = os.openpty()
        else:
            self.theirs, self._ours = os.pipe()
        os.set_blocking(self._ours, False)
        self._copying = tasks.start(self._copy_output(self._ours)) if is_terminal else None

    def process_options(self) -> dict[str, Any]:
        """Popen's options for a process that gets this console."""
        if self.is_terminal:
            return dict.fromkeys(("stdin", "stdout", "stderr"), self.theirs) | {
                "preexec_fn": take_the_terminal
            }
        return {"stdin": self.theirs}

    @property
    def is_free(self) -> bool:
        return self._client is None and self._ours is not None

    @property
    def is_in_use(self) -> bool:
        """Whether a person is at the terminal. A quiet program may then only be waiting for them."""
        return self.is_terminal and self._client is not None

    async def first_client(self) -> None:
        try:
            await asyncio.wait_for(self._attached.wait(), PATIENCE_SECONDS)
        except asyncio.TimeoutError:
            raise LookupError(f"it takes input, and nobody attached within {PATIENCE_SECONDS} s") from None

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """A terminal stays open when its client goes, so that the run survives. A pipe is closed."""
        self._client, self._serving = writer, asyncio.current_task()
        try:
            while self._ours is not None:
                kind, size = HEADER.unpack(await reader.readexactly(HEADER.size))
                data = await reader.readexactly(size)
                self._attached.set()
                if kind == FrameKind.WINDOW and self.is_terminal:
                    fcntl.ioctl(self._ours, termios.TIOCSWINSZ, data)
                elif kind == FrameKind.DATA or (kind == FrameKind.END and self.is_terminal):
                    await _write(self._ours, data if kind == FrameKind.DATA else _END_OF_FILE)
                elif kind == FrameKind.END:
                    self._close_ours()
        except (EOFError, OSError):
            if self._attached.is_set() and not self.is_terminal:
                self._close_ours()
        finally:
            self._client = self._serving = None

    def close(self) -> None:
        if self._copying and self._ours is not None:
            with suppress(OSError):
                for _ in range(_LAST_READS):
                    self._show(os.read(self._ours, CHUNK_BYTES))
        for task in filter(None, [self._copying, self._serving]):
            task.cancel()
        self._close_ours()
        os.close(self.theirs)

    async def _copy_output(self, terminal: int) -> None:
        loop = asyncio.get_running_loop()
        while True:
            await _ready(terminal, loop.add_reader, loop.remove_reader)
            with suppress(BlockingIOError, ConnectionError):
                self._show(os.read(terminal, CHUNK_BYTES))
                if self._client:
                    await self._client.drain()

    def _show(self, data: bytes) -> None:
        if data:
            self._log(data)
            if self._client:
                self._client.write(data)

    def _close_ours(self) -> None:
        if self._ours is not None:
            loop = asyncio.get_running_loop()
            loop.remove_reader(self._ours)
            loop.remove_writer(self._ours)
            os.close(self._ours)
            self._ours = None


async def _write(descriptor: int, data: bytes) -> None:
    loop = asyncio.get_running_loop()
    while data:
        await _ready(descriptor, loop.add_writer, loop.remove_writer)
        with suppress(BlockingIOError):
            data = data[os.write(descriptor, data) :]


async def _ready(descriptor: int, watch: Callable[..., object], unwatch: Callable[[int], object]) -> None:
    """If cancelled, it unwatches nothing: the descriptor is closed, and its number may be in new use."""
    ready = asyncio.Event()
    watch(descriptor, ready.set)
    await ready.wait()
    unwatch(descriptor)
