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


def test_a_follower_finishes_its_file_and_skips_to_the_newest(monkeypatch):
    monkeypatch.setattr(logs, "FILE_BYTES", 1)
    log = Log()

    async def follow():
        follower = log.read(follow=True)
        log.write(b"first\n")
        assert await anext(follower) == b"first\n"
        for line in (b"same file\n", b"skipped\n"):
            log.write(line)
            log.rotate_if_full()
        log.write(b"newest\n")
        log.close()
        assert [data async for data in follower] == [b"same file\n", b"newest\n"]

    asyncio.run(follow())
    assert read(log) == b"newest\n"
