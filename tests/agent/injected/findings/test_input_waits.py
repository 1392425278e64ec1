import sys

import pytest

from tpusystem_agent.injected.findings.input_waits import InputWaits


def next_batch():
    return sys._getframe()


def save_checkpoint():
    return sys._getframe()


def train_and_evaluate():
    return sys._getframe()


def judged(seconds, step, wait, every=1, place=next_batch, is_last=False, pauses=()):
    """Samples, ten times a second, a program that waits after every so many steps."""
    waits, now, sampled_at, launch = InputWaits(), 0, 0, 0
    while now < seconds:
        launch += 1
        idle = wait * (launch % every == 0) + 30 * (launch in pauses)
        for length, is_idle in ((step, False), (idle, True)):
            now += length
            while sampled_at + 0.1013 <= now:
                sampled_at += 0.1013
                waits.note(launch, 0.1013, place() if is_idle else sys._getframe(), is_idle)
    return waits.judge(is_last)


@pytest.mark.parametrize(
    ("step", "wait", "every", "share"), [(0.02, 0.08, 1, 0.8), (0.05, 4, 8, 0.91), (6, 4, 1, 0.4)]
)
def test_a_loader_that_is_too_slow_is_named_with_its_share(step, wait, every, share):
    found = judged(100, step, wait, every)

    assert found.share == pytest.approx(share, abs=0.05) and found.seconds == pytest.approx(
        100 * share, rel=0.15
    )
    assert found.place.startswith("next_batch, test_input_waits.py:") and found.place_share == 1


def test_a_run_of_two_seconds_is_judged_at_its_end():
    assert (judged(2, 0.02, 0.2), judged(2, 0.02, 0.2, is_last=True).share > 0.8) == (None, True)


def test_the_usual_name_of_a_training_loop_is_no_evaluation():
    assert judged(60, 0.1, 0.4, place=train_and_evaluate)


@pytest.mark.parametrize(
    "program",
    [
        {"step": 0.5, "wait": 0.05},
        {"step": 0.001, "wait": 0.003},
        {"step": 0.1, "wait": 2, "every": 5, "place": save_checkpoint},
        {"step": 0.05, "wait": 8, "every": 100},
        {"step": 0.5, "wait": 0.02, "pauses": (10, 20, 30)},
    ],
    ids=["a short wait", "a toy model", "saves", "a rare pause", "a few long pauses"],
)
@pytest.mark.parametrize("is_last", [False, True])
def test_what_only_looks_like_it_is_not(program, is_last):
    assert judged(115, **program, is_last=is_last) is None
