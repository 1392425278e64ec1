"""Says when each system is due for a pass.

A pass takes time in proportion to the system's pods, and so do the waits here.
"""

import asyncio
import contextlib
import math
import time
from weakref import WeakValueDictionary

from tpusystem_operator.facts import Key

# An agent's silence raises no event.
_LONGEST_SLEEP = 15
_PAUSE_PER_POD = 50e-6
# While the scheduler still has pods to place, there is nothing to hurry for. It takes 10 to 20 ms over each.
_PAUSE_PER_QUEUED_POD = 8e-3
_DEBOUNCE_PER_POD = 5e-6
_LONGEST_DEBOUNCE_PER_POD = 400e-6


class WorkQueue:
    def __init__(self) -> None:
        self.by_system: dict[Key, asyncio.Event] = {}
        self.new_systems: asyncio.Queue[Key] = asyncio.Queue()
        self.placement_changed = asyncio.Event()
        self._turns: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()

    async def take_turn(self, key: Key) -> None:
        """Lets one pass of each namespace begin per turn of the event loop.

        However many systems a team has, other teams' passes and the Lease then wait for just one of them.
        """
        async with self._turns.setdefault(key.namespace, asyncio.Lock()):
            await asyncio.sleep(0)

    def wake(self, key: Key) -> None:
        if key not in self.by_system:
            self.by_system[key] = asyncio.Event()
            self.new_systems.put_nowait(key)
        self.by_system[key].set()


async def wait_until_due(woken: asyncio.Event, pods: int, queued_pods: int, wake_at: float | None) -> None:
    """Returns when the next pass is due."""
    await asyncio.sleep(pods * _PAUSE_PER_POD + min(queued_pods * _PAUSE_PER_QUEUED_POD, _LONGEST_SLEEP))
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(woken.wait(), min((wake_at or math.inf) - time.time(), _LONGEST_SLEEP))
    # Agents answer almost together, so wait for a gap: a pass in between would find only that some are
    # missing.
    deadline = time.monotonic() + pods * _LONGEST_DEBOUNCE_PER_POD
    while woken.is_set() and time.monotonic() < deadline:
        woken.clear()
        await asyncio.sleep(pods * _DEBOUNCE_PER_POD)
