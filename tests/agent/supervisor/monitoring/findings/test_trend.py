import math
import random

import pytest

from tpusystem_agent.supervisor.monitoring.findings.trend import Trend

LIMIT = 800 << 20


def findings(share_at, seconds, every=1):
    """Each time at which a growth is reported, until the limit is met."""
    trend, found = Trend(), {}
    for now in range(0, seconds, every):
        if share_at(now) >= 1:
            break
        if growth := trend.add(now, int(share_at(now) * LIMIT), LIMIT):
            found[now] = growth
    return found


@pytest.mark.parametrize(
    ("share_at", "meets_the_limit_at", "every"),
    [
        (lambda now: 0.3 + now / 130, 91, 1),
        (lambda now: 0.3 + now / 200_000, 140_000, 200),
        (lambda now: 0.5 + max(now - 1000, 0) / 200, 1100, 1),
        (lambda now: 0.3 + 0.02 * (now // 60) + 0.03 * (now % 60 < 5), 2040, 3),
    ],
    ids=["quickly", "over days", "after a steady while", "with each save"],
)
def test_a_creep_is_found_in_time_and_stays_found(share_at, meets_the_limit_at, every):
    found = findings(share_at, 10**6, every)

    first = min(found)
    assert found[first].seconds_left == pytest.approx(meets_the_limit_at - first, rel=0.35)
    assert meets_the_limit_at - first >= 20 and list(found) == list(range(first, max(found) + 1, every))


@pytest.mark.parametrize(
    "share_at",
    [
        lambda now: min(0.2 + now / 300, 0.7),
        lambda now: 0.85 - 0.6 * math.exp(-now / 100),
        lambda now: 0.2 if now < 100 else 0.9,
        lambda now: 0.75 + 0.2 * random.Random(now).random(),
        lambda now: 0.6 + 0.03 * (now % 10),
        lambda now: min(now / 10, 0.9),
    ],
    ids=["a cache that fills", "one that fills ever more slowly", "a jump", "noise", "a sawtooth", "loading"],
)
def test_what_levels_off_or_swings_is_no_growth(share_at):
    assert findings(share_at, 600) == {}


def test_a_growth_that_stops_near_the_limit_is_taken_back():
    found = findings(lambda now: min(0.3 + now / 200, 0.85), 600)

    assert found and max(found) < 250
