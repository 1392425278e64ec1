"""`kubectl exec`, as an API server passes it on untranslated: a WebSocket of numbered channels."""

import asyncio
import fcntl
import json
import os
import struct
import subprocess
import sys
import termios
from contextlib import suppress

from aiohttp import WSMsgType, web

from tpusystem_sandbox.kubelet import enter, pipes
from tpusystem_sandbox.kubelet.process import ProcessSpec

_STDIN, _STDOUT, _STDERR, _STATUS, _RESIZE, _CLOSE = 0, 1, 2, 3, 4, 255
_PROTOCOLS = ("v5.channel.k8s.io", "v4.channel.k8s.io")
# A container runtime copies output in blocks of this size.
_READ_BYTES = 32 << 10


async def serve(request: web.Request, pid: int, launch: ProcessSpec) -> web.StreamResponse:
    """As on a real node, the command outlives a client that goes away. Only its input ends."""
    socket = web.WebSocketResponse(protocols=_PROTOCOLS, compress=False)
    if not socket.can_prepare(request):
        raise web.HTTPBadRequest(text="the sandbox's kubelet serves exec only over WebSockets")
    await socket.prepare(request)
    session = asyncio.ensure_future(_run(request, socket, pid, launch))
    await asyncio.shield(session)
    return socket


async def _run(request: web.Request, socket: web.WebSocketResponse, pid: int, launch: ProcessSpec) -> None:
    has_terminal = request.query.get("tty") == "1"
    if has_terminal:
        master, slave = os.openpty()
        stdin, outputs, theirs = os.dup(master), {_STDOUT: master}, (slave, slave, slave)
    else:
        (source, stdin), (out, stdout), (err, stderr) = os.pipe(), os.pipe(), os.pipe()
        outputs, theirs = {_STDOUT: out, _STDERR: err}, (source, stdout, stderr)
    entering = [sys.executable, "-I", "-S", enter.__file__, str(pid), str(launch.working_dir)]
    process = subprocess.Popen(
        [*entering, *request.query.getall("command")],
        env=launch.variables,
        stdin=theirs[0],
        stdout=theirs[1],
        stderr=theirs[2],
    )
    for descriptor in set(theirs):
        os.close(descriptor)
    feeding = asyncio.ensure_future(_feed(socket, stdin, request.query.get("input") == "1" or has_terminal))
    await asyncio.gather(*(_copy(socket, channel, descriptor) for channel, descriptor in outputs.items()))
    while (code := process.poll()) is None:
        await asyncio.sleep(0.01)
    feeding.cancel()
    await asyncio.wait([feeding])
    causes = [{"reason": "ExitCode", "message": str(code)}]
    failure = {"status": "Failure", "reason": "NonZeroExitCode", "details": {"causes": causes}}
    with suppress(ConnectionError):
        await socket.send_bytes(
            bytes([_STATUS]) + json.dumps(failure if code else {"status": "Success"}).encode()
        )
    await socket.close()


async def _copy(socket: web.WebSocketResponse, channel: int, descriptor: int) -> None:
    reader, transport = await pipes.open_reader(descriptor)
    with suppress(OSError):  # A terminal has no end of file, only an error.
        while data := await reader.read(_READ_BYTES):
            with suppress(ConnectionError):
                await socket.send_bytes(bytes([channel]) + data)
    transport.close()


async def _feed(socket: web.WebSocketResponse, descriptor: int, is_wanted: bool) -> None:
    writer = await pipes.open_writer(descriptor)
    try:
        if not is_wanted:
            writer.close()
        async for message in socket:
            if message.type is not WSMsgType.BINARY or not message.data or writer.is_closing():
                continue
            channel, data = message.data[0], message.data[1:]
            if channel == _STDIN:
                writer.write(data)
                with suppress(ConnectionError):
                    await writer.drain()
            elif channel == _RESIZE:
                size = json.loads(data)
                fcntl.ioctl(
                    descriptor, termios.TIOCSWINSZ, struct.pack("HHxxxx", size["Height"], size["Width"])
                )
            elif channel == _CLOSE:
                writer.close()
    finally:
        writer.close()
