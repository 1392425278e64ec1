"""Asks the epoch's Python processes where they are. `hooks` has prepared them to answer."""

import asyncio
import logging
import signal
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from tpusystem.model.reports import STACK_LIMIT
from tpusystem_agent.failures import stack_text
from tpusystem_agent.ipc.process_files import STACK_SIGNAL, stack_dump
from tpusystem_agent.ipc.process_table import Process

log = logging.getLogger(__name__)

_MOST_PROCESSES = 4
_POLLS = 50
_MOST_TRIES = 20


async def capture(processes: list[Process], directory: Path, threads: Mapping[int, int]) -> str:
    tidied = map(stack_text.tidy, await dumps(processes, directory, threads))
    return "\n".join(tidied)[:STACK_LIMIT]


async def dumps(processes: list[Process], directory: Path, threads: Mapping[int, int]) -> list[str]:
    """Resumes a stopped process: it cannot write otherwise.

    `threads` gives, for a process, our own thread to signal. In the program's, it would cut a sleep short.
    """
    try:
        for _ in range(_MOST_TRIES):
            if not any(map(stack_text.is_torn, found := await _dumps(processes, directory, threads))):
                break
        return found
    except OSError as error:
        log.warning("Could not read the processes' stacks: %s", error)
        return []


async def _dumps(processes: list[Process], directory: Path, threads: Mapping[int, int]) -> list[str]:
    paths = {process: Path(stack_dump(directory, process.pid)) for process in processes}
    asked = [process for process in processes if paths[process].exists()][:_MOST_PROCESSES]
    files = [paths[process] for process in asked]
    for process, file in zip(asked, files, strict=True):
        file.write_bytes(b"")
        thread = threads.get(process.pid)
        is_there = Path(f"/proc/{process.pid}/task/{thread}").exists()
        (replace(process, pid=thread) if thread and is_there else process).send(STACK_SIGNAL)
        if process.frozen:
            process.send(signal.SIGCONT)
    found: list[str] = []
    for _ in range(_POLLS):
        await asyncio.sleep(0.02)
        earlier, found = found, [file.read_text(errors="replace") for file in files]
        if all(found) and found == earlier:
            break
    return list(filter(None, found))
