"""Asks the epoch's Python processes where they are. `stack_dumps` has prepared them to answer."""

import asyncio
import logging
import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tpusystem.model.reports import STACK_LIMIT
from tpusystem_agent.failures import stack_text
from tpusystem_agent.ipc.process_files import STACK_SIGNAL, STUCK_STACK_SIGNAL, stack_dump, stack_requests
from tpusystem_agent.ipc.process_table import Process

log = logging.getLogger(__name__)

_MOST_PROCESSES = 4
_POLLS = 50
_RESUME_SECONDS = 0.05
_MOST_TRIES = 3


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
    asked = [process for process in processes if _has_open(process, paths[process])][:_MOST_PROCESSES]
    files = [paths[process] for process in asked]
    targets = []
    for process, file in zip(asked, files, strict=True):
        file.write_bytes(b"")
        has_thread = _ask_its_thread(process, directory)
        # The signal also resumes it. It is asked first, so that it answers before it has moved on.
        if process.frozen or not has_thread:
            process.send(STACK_SIGNAL)
        thread = threads.get(process.pid) if has_thread else None
        is_there = Path(f"/proc/{process.pid}/task/{thread}").exists()
        targets.append(replace(process, pid=thread) if thread and is_there else process)
    if frozen := [process for process in asked if process.frozen]:
        # Any thread of a stopped process may have taken the signal, which then has not woken the main one.
        await asyncio.sleep(_RESUME_SECONDS)
        for process in frozen:
            process.send(STACK_SIGNAL)
    found = await _answers(files)
    if not all(found):
        for target, answer in zip(targets, found, strict=True):
            if not answer:
                target.send(STUCK_STACK_SIGNAL)
        found = await _answers(files)
    return list(filter(None, found))


def _has_open(process: Process, file: Path) -> bool:
    """One that has closed it may have reused the descriptor, and would write stacks into its own data."""
    with suppress(OSError):
        wanted = file.resolve(strict=True)
        for descriptor in Path(f"/proc/{process.pid}/fd").iterdir():
            with suppress(OSError):
                # Unlike `stat`, this cannot block on a file of a mount that hangs.
                if descriptor.readlink() == wanted:
                    return True
    return False


def _ask_its_thread(process: Process, directory: Path) -> bool:
    """Returns False if the process has no thread that answers."""
    try:
        requests = os.open(stack_requests(directory, process.pid), os.O_WRONLY | os.O_NONBLOCK)
    except OSError:
        return False
    # A full pipe already holds a request.
    with suppress(OSError):
        os.write(requests, b"?")
    os.close(requests)
    return True


async def _answers(files: list[Path]) -> list[str]:
    found: list[str] = []
    for _ in range(_POLLS):
        await asyncio.sleep(0.02)
        earlier, found = found, [file.read_text(errors="replace") for file in files]
        if all(found) and found == earlier:
            break
    return found
