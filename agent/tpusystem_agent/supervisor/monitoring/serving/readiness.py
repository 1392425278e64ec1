"""Asks a server whether it is ready, at the address that its Service uses."""

import asyncio
from contextlib import closing
from enum import Enum, auto

from tpusystem.model.orders import Serve

# A server with one thread answers only between two requests, and one of those may compile for minutes.
_PATIENCE_SECONDS = 300


class Answer(Enum):
    READY = auto()
    NOT_LISTENING = auto()
    NOT_READY = auto()
    NO_SUCH_PATH = auto()


async def ask(address: str, serve: Serve) -> Answer:
    try:
        return await asyncio.wait_for(_ask(address, serve), _PATIENCE_SECONDS)
    except ConnectionRefusedError:
        return Answer.NOT_LISTENING
    except (OSError, ValueError, asyncio.TimeoutError):
        return Answer.NOT_READY


async def _ask(address: str, serve: Serve) -> Answer:
    reader, writer = await asyncio.open_connection(address, serve.port)
    with closing(writer):
        if serve.readiness_path is None:
            return Answer.READY
        host = f"[{address}]" if ":" in address else address
        headers = f"Host: {host}:{serve.port}\r\nUser-Agent: tpusystem\r\nConnection: close\r\n"
        writer.write(f"GET {serve.readiness_path} HTTP/1.1\r\n{headers}\r\n".encode())
        _, code, *_ = (await reader.readline()).split()
        # A server that is cut off in the middle of its answer prints a traceback.
        while await reader.read(1 << 16):
            pass
    status = int(code)
    return Answer.READY if 200 <= status < 400 else Answer.NO_SUCH_PATH if status == 404 else Answer.NOT_READY
