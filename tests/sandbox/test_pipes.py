import asyncio
import os
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import uvloop

from tpusystem_sandbox.kubelet import pipes


async def pass_through_pipes(count):
    for _ in range(count):
        read_end, write_end = os.pipe()
        (reader, _), writer = await pipes.open_reader(read_end), await pipes.open_writer(write_end)
        writer.write(b"text")
        writer.close()
        assert await reader.read() == b"text"
    await asyncio.sleep(0)


def test_a_pipe_is_closed_once_and_takes_no_other_threads_file_with_it():
    is_over = threading.Event()

    def open_and_close_files():
        while not is_over.is_set():
            os.close(os.open(os.devnull, os.O_RDONLY))

    before = psutil.Process().num_fds()
    with ThreadPoolExecutor() as threads:
        other = threads.submit(open_and_close_files)
        try:
            uvloop.run(asyncio.wait_for(pass_through_pipes(3000), 60))
        finally:
            is_over.set()

    assert other.exception() is None
    assert psutil.Process().num_fds() < before + 100
