"""Sends SIGTERM to a program's process tree, once to each process that was there when the stop began."""

import signal
from collections.abc import Callable

from tpusystem_agent.processes import Process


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
