"""Sends SIGTERM to a program's process tree, once to each process that was there when the stop began."""

import signal
from collections.abc import Callable, Mapping
from pathlib import Path

from tpusystem_agent.failures import stack_text
from tpusystem_agent.ipc import notices
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.processes import stacks


class Termination:
    def __init__(self, living: list[Process], ignores_sigterm: Callable[[Process], bool]) -> None:
        # What starts later is the program's answer to the signal, such as an upload in a shell's trap.
        self._unsignalled = {process.pid for process in living}
        self._ignores_sigterm = ignores_sigterm

    def signal(self, living: list[Process]) -> None:
        """A Python program's children, such as data loaders, are for it to stop for as long as it lives."""
        pythons = {process.pid for process in living if process.is_python}
        for process in living:
            if process.pid in self._unsignalled and process.parent not in pythons:
                self._unsignalled.remove(process.pid)
                process.send(signal.SIGKILL if self._ignores_sigterm(process) else signal.SIGTERM)


async def tell_of_the_kill(
    living: list[Process], seconds: int, folder: Path, threads: Mapping[int, int]
) -> None:
    """For the processes that are left when a grace period of `seconds` is over."""
    if not living or seconds < 1:
        return
    # The one that launches comes first, and not its launcher or its data loaders.
    by_interest = sorted(living, key=lambda process: process.pid not in threads)
    # A thread that dumps itself stands still meanwhile, and cutting its sleep short no longer matters.
    places = map(stack_text.place, await stacks.dumps(by_interest, folder, threads={}))
    where = next(filter(None, places), None) or living[-1].name
    message = (
        f"was still running when its grace period of {seconds} s ended, and was killed in {where}, so it may "
        "not have saved. Have it save sooner after SIGTERM, or raise gracePeriodSeconds (--grace-period)"
    )
    notices.send(notices.CUT_SHORT, message, folder)
