"""Hands a pipe's or a terminal's descriptor to uvloop, which closes it in the end.

uvloop closes the descriptor and then the file object too. If that owned the descriptor, the second close
could hit one that another thread has just opened.
"""

import asyncio
import os


async def open_reader(descriptor: int) -> tuple[asyncio.StreamReader, asyncio.ReadTransport]:
    reader = asyncio.StreamReader()
    transport, _ = await asyncio.get_running_loop().connect_read_pipe(
        lambda: asyncio.StreamReaderProtocol(reader), os.fdopen(descriptor, "rb", buffering=0, closefd=False)
    )
    return reader, transport


async def open_writer(descriptor: int) -> asyncio.StreamWriter:
    loop = asyncio.get_running_loop()
    transport, protocol = await loop.connect_write_pipe(
        lambda: asyncio.StreamReaderProtocol(asyncio.StreamReader()),
        os.fdopen(descriptor, "wb", buffering=0, closefd=False),
    )
    return asyncio.StreamWriter(transport, protocol, None, loop)
