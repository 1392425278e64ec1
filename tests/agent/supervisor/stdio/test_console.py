import asyncio
import sys

from tpusystem.model import wire
from tpusystem.remote.frames import Kind, frame
from tpusystem_agent.supervisor.stdio.console import Console

READS_TWICE = """
import sys
from tpusystem_agent.launchers.as_python.streams import take_input
take_input(sys.argv[1])
print(sys.stdin.read(), repr(open("/dev/stdin").read()))
"""


def test_a_running_process_gets_piped_input_that_has_already_ended(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(wire, "WORK", ".")

    async def read_by_a_process():
        console, client = Console(False, print), asyncio.StreamReader()
        client.feed_data(frame(Kind.DATA, b"all of it") + frame(Kind.END))
        await console.serve(client, None)
        command = [sys.executable, "-c", READS_TWICE, console.path]
        process = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
        output, _ = await process.communicate()
        console.close()
        return output

    assert [asyncio.run(read_by_a_process()) for _ in range(2)] == [b"all of it ''\n"] * 2
