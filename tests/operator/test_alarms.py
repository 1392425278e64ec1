import asyncio
import math

from tpusystem_operator import workqueue as alarms


async def ring_while_it_rests(most):
    """Rings again each time that the alarm has been cleared. Returns how often it did."""
    alarm, rings = asyncio.Event(), 0
    resting = asyncio.create_task(alarms.rest(alarm, pods=400, queued_pods=0, wake_at=math.inf))
    while not resting.done():
        if not alarm.is_set() and rings < most:
            alarm.set()
            rings += 1
        await asyncio.sleep(0)
    return rings


def test_a_wave_of_reports_makes_one_pass(monkeypatch):
    monkeypatch.setattr(alarms, "_PATIENCE_A_POD", math.inf)

    assert asyncio.run(ring_while_it_rests(most=5)) == 5


def test_reports_that_never_stop_do_not_starve_the_passes():
    assert asyncio.run(ring_while_it_rests(most=5000)) < 5000
