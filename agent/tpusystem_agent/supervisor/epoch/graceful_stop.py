"""Gives an epoch's processes their grace period. Whatever is left afterwards is for the epoch to kill."""

import signal
import time
from collections.abc import Callable

from tpusystem.model.orders import Program
from tpusystem.model.reports import NoticeReason
from tpusystem_agent.failures import stack_text
from tpusystem_agent.ipc.process_table import Process
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents
from tpusystem_agent.supervisor.processes import stacks
from tpusystem_agent.supervisor.processes.children import Children

_POLL_SECONDS = 0.1


class GracefulStop:
    def __init__(self, children: Children, events: ProgramEvents) -> None:
        self._children = children
        self._events = events
        self._deadline = 0.0
        self._peer_is_dead = False
        self._granted_seconds = 0

    @property
    def is_requested(self) -> bool:
        return bool(self._deadline)

    def request(self, grace_seconds: float, peer_is_dead: bool) -> None:
        """A second request can only bring the deadline closer."""
        deadline = time.monotonic() + grace_seconds
        self._deadline = min(self._deadline or deadline, deadline)
        self._peer_is_dead |= peer_is_dead

    async def stop_runtime(self, ask_to_exit: Callable[[], None]) -> None:
        if self._has_time():
            ask_to_exit()
        while self._has_time() and self._children.living():
            await self._children.next_exit(_POLL_SECONDS)

    async def stop_program(self, program: Program) -> list[Process]:
        """Signals each process once, and returns those that are left at the deadline.

        It waits for the whole tree: a shell dies at SIGTERM while the trainer under it is still saving.
        """
        began, living = time.monotonic(), self._children.living()
        # What starts later is the program's answer to the signal, such as an upload in a shell's trap.
        unsignalled = {process.pid for process in living}
        while living and self._has_time():
            # While a Python program lives, it is left to stop its own children, such as data loaders.
            pythons = {process.pid for process in living if process.is_python}
            for process in living:
                if process.pid in unsignalled and process.parent not in pythons:
                    unsignalled.remove(process.pid)
                    process.send(self._signal_for(process, program))
            await self._children.next_exit(_POLL_SECONDS)
            living = self._children.living()
        self._granted_seconds = round(self._deadline - began)
        return living

    async def warn_of_the_kill(self, left: list[Process], recorded_pid: int) -> None:
        """Says where the program was when its grace period ended."""
        # Without a peer, it could not have saved anyway.
        if not left or self._granted_seconds < 1 or self._peer_is_dead:
            return
        # The process that launches computations comes first, before its wrapper or its data loaders.
        by_interest = sorted(left, key=lambda process: process.pid != recorded_pid)
        # Waking the program's own thread no longer does harm.
        dumps = await stacks.dumps(by_interest, self._events.epoch_dir, threads={})
        where = next(filter(None, map(stack_text.place, dumps)), None) or left[-1].name
        self._events.add_notice(
            NoticeReason.CUT_SHORT,
            f"was still running when its grace period of {self._granted_seconds} s ended, and was killed in "
            f"{where}, so it may not have saved. Have it save sooner after SIGTERM, or raise "
            "gracePeriodSeconds (--grace-period)",
        )

    def _has_time(self) -> bool:
        return time.monotonic() < self._deadline

    def _signal_for(self, process: Process, program: Program) -> int:
        """A process in which JAX swallows SIGTERM unnoticed is killed, as SIGTERM would have done."""
        is_unaware = self._events.would_miss_sigterm(process.pid, self._peer_is_dead)
        return signal.SIGKILL if is_unaware and not program.grace_was_chosen else signal.SIGTERM
