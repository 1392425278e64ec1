import pytest

from tpusystem_agent.injected.findings.schedule import USUAL_SECONDS, Schedule


def sampled(step, cost, seconds=4000, queued=0):
    """The first `queued` launches take no time, as they only fill the devices' queue."""
    schedule, calls = Schedule(0), []
    for call in range(1, int(seconds / step)):
        if schedule.count_call(max(call - queued, 0) * step + call * 1e-5):
            schedule.note_cost(cost)
            calls.append(call)
    return calls


@pytest.mark.parametrize("queued", [0, 32])
@pytest.mark.parametrize(("step", "cost"), [(0.05, 0.001), (1, 0.02), (0.3, 0.4), (45, 0.05)])
def test_samples_come_at_first_and_then_as_often_as_their_cost_allows(step, cost, queued):
    calls = sampled(step, cost, queued=queued)

    wanted = max(USUAL_SECONDS, 500 * cost)
    assert calls[:4] == [1, 2, 3, 4]
    assert wanted <= (calls[-1] - calls[-2]) * step <= max(2 * wanted, step)
    assert (len(calls) - 4) * cost <= 4000 / 500


def test_hosts_whose_samples_cost_differently_share_those_of_the_slower():
    assert set(sampled(0.5, 0.3)) < set(sampled(0.5, 0.01))
