import numpy as np
import pytest

from tpusystem_agent.injected.findings.compiles import Compiles
from tpusystem_agent.injected.findings.plans import Signature
from tpusystem_agent.ipc import events

LOSS = [np.zeros(())]


@pytest.mark.parametrize(
    ("shapes", "outputs", "seconds", "step_seconds", "found_at"),
    [
        ([(8, length) for length in range(30)], LOSS, 0.1, 0, 20),
        ([(8, length) for length in range(30)], LOSS, 300, 1, 9),
        ([(8, 1)] * 30, LOSS, 0.1, 0, 20),
        ([(8, length) for length in range(8)], LOSS, 300, 1, None),
        ([(8, length) for length in range(30)], LOSS, 1, 100, None),
        ([(size,) * (1 + size % 2) for size in range(60)], LOSS, 1, 0, None),
        ([(8, length) for length in range(60)], [np.zeros((8, 1))], 1, 0, None),
    ],
    ids=[
        "new lengths",
        "slow compiling",
        "made anew",
        "buckets",
        "seldom",
        "each weight's norm",
        "a conversion",
    ],
)
def test_only_a_step_that_keeps_compiling_counts(
    monkeypatch, shapes, outputs, seconds, step_seconds, found_at
):
    compiles, sent = Compiles(), []
    monkeypatch.setattr(events, "send", sent.append)

    for number, shape in enumerate(shapes, 1):
        now = number * (seconds + step_seconds)
        compiles.note(
            Signature("step", "step at a.py:1", ["x"], []), [np.zeros(shape)], outputs, seconds, now
        )

    assert (sent[0].count if sent else None) == found_at
