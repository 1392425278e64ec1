"""The supervisor's end of a channel, against a real child at the other end."""

import asyncio
import os
import socket
import sys
from contextlib import asynccontextmanager
from dataclasses import replace

from tpusystem.model.hosts import HostDevices
from tpusystem.model.orders import Launch
from tpusystem.model.reports import Evidence, Fault, Reason, Stage
from tpusystem_agent.ipc import messages, runtime_messages
from tpusystem_agent.ipc.priming_steps import Step
from tpusystem_agent.supervisor.processes.async_channel import AsyncChannel

ECHO = """
import dataclasses, os, sys
from tpusystem_agent.ipc import channel, messages, runtime_messages
supervisor, modules = channel.BlockingChannel(int(sys.argv[1])), None
while True:
    message = supervisor.receive()
    assert modules in (None, modules := set(sys.modules))
    for descriptor in message.descriptors:
        assert not os.get_inheritable(descriptor)
        os.write(descriptor, type(message).__name__.encode())
        os.close(descriptor)
    supervisor.send(message)
"""


@asynccontextmanager
async def echoing_child():
    ours, theirs = socket.socketpair()
    with theirs:
        command = [sys.executable, "-c", ECHO, str(theirs.fileno())]
        child = await asyncio.create_subprocess_exec(*command, pass_fds=[theirs.fileno()])
    channel = AsyncChannel(ours)
    try:
        yield channel, child
    finally:
        channel.close()
        await child.wait()


def test_messages_keep_their_types_and_their_order():
    launch = Launch(0, 1, 0, 1, 0, "hosts", "127.0.0.1:1", 4, 60, 5, preload=("flax",))
    sent = [
        runtime_messages.OpenChips(launch, {"NOT_UTF8": "\udcff\n"}, "/checks", None, True),
        runtime_messages.StageReached(Stage.JOINING),
        runtime_messages.ChipsOpened(HostDevices(0, 0, "TPU v4", ((0, 1, 0, 0),))),
        runtime_messages.Failed(Fault(Reason.CHECK_FAILED, Evidence.OWN, "failed")),
        messages.ImportAhead(Step("flax", [["SET", None]], [], [])),
        messages.GoOn(),
    ]

    async def echo():
        async with echoing_child() as (channel, _):
            for message in sent:
                channel.send(message)
            return [await channel.receive() for _ in sent]

    assert repr(asyncio.run(echo())) == repr(sent)


def test_descriptors_stay_with_their_message_behind_one_that_fills_the_socket():
    large = runtime_messages.RunProgram(("python",), {"LARGE": "x" * (4 << 20)}, "/", (), None)
    (first, first_end), (second, second_end) = os.pipe(), os.pipe()

    async def echo():
        async with echoing_child() as (channel, _):
            channel.send(replace(large, descriptors=(first_end,)))
            channel.send(messages.Fork(descriptors=(second_end,) * 3))
            os.close(first_end)
            os.close(second_end)
            return [await channel.receive(), await channel.receive()]

    assert asyncio.run(echo()) == [large, messages.Fork()]
    with os.fdopen(first) as one, os.fdopen(second) as other:
        assert (one.read(), other.read()) == ("RunProgram", "Fork" * 3)


def test_a_child_that_has_died_takes_messages_and_answers_none():
    async def ask():
        async with echoing_child() as (channel, child):
            child.kill()
            await child.wait()
            channel.send(messages.GoOn())
            return await channel.receive()

    assert asyncio.run(ask()) is None


def test_a_child_exits_when_the_supervisor_closes_its_end():
    async def close():
        async with echoing_child() as (channel, child):
            channel.close()
            return await channel.receive(), await child.wait()

    assert asyncio.run(close()) == (None, 1)
