"""Says when each system is due for a pass.

A pass takes time in proportion to the system's pods, and so do the waits here.
"""

import asyncio
import contextlib
import time

from tpusystem_operator.kube.cache import Key

# An agent's silence raises no event.
_LONGEST_SLEEP = 15
_REST_A_POD = 50e-6
# While the scheduler still has pods to place, there is nothing to hurry for. It takes 10 to 20 ms over each.
_REST_A_QUEUED_POD = 8e-3
_LULL_A_POD = 5e-6
_PATIENCE_A_POD = 400e-6


class WorkQueue:
    def __init__(self) -> None:
        self.by_system: dict[Key, asyncio.Event] = {}
        self.new_systems: asyncio.Queue[Key] = asyncio.Queue()
        self.pools_changed = asyncio.Event()

    def wake(self, key: Key) -> None:
        if key not in self.by_system:
            self.by_system[key] = asyncio.Event()
            self.new_systems.put_nowait(key)
        self.by_system[key].set()


async def rest(alarm: asyncio.Event, pods: int, queued_pods: int, wake_at: float) -> None:
    """Returns when the next pass is due."""
    await asyncio.sleep(pods * _REST_A_POD + queued_pods * _REST_A_QUEUED_POD)
    with contextlib.suppress(TimeoutError):
        await asyncio.wait_for(alarm.wait(), min(wake_at - time.time(), _LONGEST_SLEEP))
    # Agents answer in one wave, and a pass in the middle of it would find only that some are missing.
    deadline = time.monotonic() + pods * _PATIENCE_A_POD
    while alarm.is_set() and time.monotonic() < deadline:
        alarm.clear()
        await asyncio.sleep(pods * _LULL_A_POD)
