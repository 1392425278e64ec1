import asyncio
import math

from tpusystem_operator import workqueue


async def ring_while_it_rests(most):
    """Rings again each time that the woken has been cleared. Returns how often it did."""
    woken, rings = asyncio.Event(), 0
    resting = asyncio.create_task(workqueue.wait_until_due(woken, pods=400, queued_pods=0, wake_at=math.inf))
    while not resting.done():
        if not woken.is_set() and rings < most:
            woken.set()
            rings += 1
        await asyncio.sleep(0)
    return rings


def test_a_wave_of_reports_makes_one_pass(monkeypatch):
    monkeypatch.setattr(workqueue, "_LONGEST_DEBOUNCE_PER_POD", math.inf)

    assert asyncio.run(ring_while_it_rests(most=5)) == 5


def test_reports_that_never_stop_do_not_starve_the_passes():
    assert asyncio.run(ring_while_it_rests(most=5000)) < 5000
