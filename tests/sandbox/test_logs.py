import asyncio
import re
import time

from tpusystem_sandbox.kubelet import logs
from tpusystem_sandbox.kubelet.logs import Log


def read(log, **options):
    async def collect():
        return b"".join([data async for data in log.read(**options)])

    return asyncio.run(collect())


def test_a_line_is_served_when_it_ends_or_the_container_does():
    log = Log()
    log.write(b"one\ntw")
    log.write(b"o\nthree")
    assert read(log) == b"one\ntwo\n"

    log.close()

    assert read(log, tail=2) == b"two\nthree"
    assert read(log, tail=0) == read(log, since=time.time() + 60) == b""
    assert re.fullmatch(rb"\d{4}-\d\d-\d\dT[\d:]{8}\.\d{9}Z three", read(log, tail=1, timestamps=True))


def test_a_follower_misses_nothing_while_old_lines_are_dropped(monkeypatch):
    monkeypatch.setattr(logs, "KEPT_BYTES", 1000)
    log = Log()

    async def follow():
        follower = log.read(follow=True)
        for number in range(100):
            log.write(b"%d\n" % number)
            assert await anext(follower) == b"%d\n" % number
        log.close()
        assert [data async for data in follower] == []

    asyncio.run(follow())
    assert len(read(log).split()) < 10
