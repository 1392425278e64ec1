"""Asks the epoch's Python processes where they are. `hooks` has prepared them to answer."""

import asyncio
import logging
import re
import signal
from pathlib import Path

from tpusystem.model.reports import STACK_LIMIT
from tpusystem_agent.hooks import STACK_SIGNAL
from tpusystem_agent.processes import Process

log = logging.getLogger(__name__)

_MOST_PROCESSES = 4
_POLLS = 50
_THREAD = re.compile(r"^(?:Current thread|Thread) 0x[0-9a-f]+.*:\n", re.MULTILINE)


async def capture(processes: list[Process], directory: Path) -> str:
    """Resumes a stopped process: it cannot write otherwise."""
    try:
        return await _capture(processes, directory)
    except OSError as error:
        log.warning("Could not read the processes' stacks: %s", error)
        return ""


async def _capture(processes: list[Process], directory: Path) -> str:
    asked = [process for process in processes if (directory / str(process.pid)).exists()][:_MOST_PROCESSES]
    files = [directory / str(process.pid) for process in asked]
    for process, file in zip(asked, files, strict=True):
        file.write_bytes(b"")
        process.send(STACK_SIGNAL)
        if process.frozen:
            process.send(signal.SIGCONT)
    dumps: list[str] = []
    for _ in range(_POLLS):
        await asyncio.sleep(0.02)
        earlier, dumps = dumps, [file.read_text(errors="replace") for file in files]
        if all(dumps) and dumps == earlier:
            break
    return "\n".join(map(tidy, filter(None, dumps)))[:STACK_LIMIT]


def tidy(dump: str) -> str:
    """Puts the main thread first and drops threads' ids, so that workers in one place read the same."""
    threads = [frames.strip("\n") for frames in _THREAD.split(dump) if "File " in frames]
    if not threads:
        return ""
    *others, main = threads
    return "\n".join([f"Main thread:\n{main}", *(f"Thread:\n{frames}" for frames in sorted(set(others)))])
