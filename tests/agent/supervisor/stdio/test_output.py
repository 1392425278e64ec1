import asyncio
import os

import pytest

from tests.client.logs.test_pod_log import line_filter, stamped, texts
from tpusystem.model.marks import LineKind
from tpusystem.model.orders import Program
from tpusystem_agent.supervisor.stdio import output
from tpusystem_agent.supervisor.stdio.output import OutputCopier


class Log:
    def __init__(self, capture):
        self.lines, self._capture = [], capture

    def read(self):
        self.lines += self._capture.readouterr().out.replace("runtime: ", "").splitlines()
        return self.lines

    async def has(self, count):
        async with asyncio.timeout(60):
            while len(self.read()) < count:
                await asyncio.sleep(0.001)


@pytest.fixture
def log(capsys):
    return Log(capsys)


@pytest.fixture
def endless_pause(monkeypatch):
    monkeypatch.setattr(output, "_PAUSE_SECONDS", 3600)


def test_every_line_of_a_trickle_arrives_while_the_program_lives(log):
    async def scene():
        out = OutputCopier().pipe(LineKind.OUT)
        for number in range(3):
            os.write(out, b"%d\n" % number)
            await log.has(number + 1)

    asyncio.run(scene())

    assert log.read() == ["0", "1", "2"]


def test_a_backlog_that_is_slow_to_log_leaves_the_agent_its_turns(log, monkeypatch):
    monkeypatch.setattr(output, "_BACKLOG_SECONDS", 0)

    async def lines_at_each_turn():
        os.write(OutputCopier().pipe(LineKind.OUT), (b"x" * 1023 + b"\n") * 256)
        counts = set()
        while len(log.read()) < 256:
            counts.add(len(log.lines))
            await asyncio.sleep(0)
        return counts

    assert asyncio.run(lines_at_each_turn()) == {0, 64, 128, 192}


def test_a_traceback_comes_after_all_that_was_printed_during_a_pause(log, endless_pause, monkeypatch):
    monkeypatch.setattr(output, "_BACKLOG_SECONDS", 3600)

    async def scene():
        copier = OutputCopier()
        out, err = copier.pipe(LineKind.OUT), copier.pipe(LineKind.ERR)
        os.write(out, b"first\n")
        await log.has(1)
        os.write(out, b"step\n" * 50_000)
        os.write(err, b"Traceback\n")
        await log.has(50_002)

    asyncio.run(scene())

    assert log.read()[-1] == "Traceback"


def test_the_streams_keep_their_order_and_nothing_is_lost_at_the_end(log, endless_pause):
    async def scene():
        copier = OutputCopier()
        out, err = copier.pipe(LineKind.OUT), copier.pipe(LineKind.ERR)
        os.write(err, b"first\n")
        await log.has(1)
        os.write(err, b"second\n")
        os.write(out, b"third\n")
        await log.has(3)
        os.write(out, b"last\n")
        copier.close()

    asyncio.run(scene())

    assert log.read() == ["first", "second", "third", "last"]


def test_a_burst_during_a_pause_does_not_hold_the_program_up(log, endless_pause):
    burst = b"a line of a long dump\n" * 40_000

    async def scene():
        copier = OutputCopier()
        out = copier.pipe(LineKind.OUT)
        os.set_blocking(out, False)
        os.write(out, b"step\n")
        await log.has(1)
        assert os.write(out, burst) == len(burst)
        copier.close()

    asyncio.run(scene())

    assert len(log.read()) == 40_001


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r", ""])
@pytest.mark.parametrize(
    "line", ["x" * 65_536, "x" * 131_072, "a€😀é" * 100_001], ids=["one read", "two reads", "multi-byte"]
)
def test_a_long_line_is_logged_in_bounded_parts_and_reaches_the_client_whole(log, line, ending):
    async def scene():
        copier = OutputCopier()
        copier.begin(Program("train", "new", 1, ("true",)))
        with os.fdopen(copier.pipe(LineKind.OUT), "wb") as out:
            await asyncio.to_thread(out.write, (line + ending).encode())
        assert "\N{REPLACEMENT CHARACTER}" not in copier.tail()
        copier.close()

    asyncio.run(scene())

    assert max(len(part.encode()) for part in log.read()) < 132_000
    assert texts(line_filter().feed(stamped(*log.read()))) == [line]
