import pytest

from tpusystem_agent.supervisor.monitoring.pace import TrainingStep, find_step, late_share

HALF_A_SECOND = TrainingStep(1, 0.5, 0.5)


def steps(count, late, waiting):
    return [sample for launch in range(1, count + 1) for sample in [launch] * late + [-launch] * waiting]


def test_one_checkpoint_does_not_make_the_step_longer():
    times = [*range(20), *range(80, 100)]

    assert find_step([(time, 1) for time in times], {1: 50}, 0).seconds == 1


def test_steps_that_are_seen_to_finish_in_bursts_have_their_mean():
    times = [8 * (launch // 8) + 0.001 * (launch % 8) for launch in range(65)]

    assert find_step([(time, 1) for time in times], {1: 50}, 0).seconds == pytest.approx(1)


@pytest.mark.parametrize(
    ("samples", "share"),
    [
        (steps(30, late=4, waiting=1), 0.8),
        (steps(30, late=0, waiting=5), 0),
        pytest.param(steps(30, late=0, waiting=5) + [31] * 100, 0, id="one long evaluation"),
        pytest.param(steps(5, late=4, waiting=1), None, id="too few samples"),
    ],
)
def test_the_share_of_a_step_for_which_a_host_is_late(samples, share):
    assert late_share(samples, HALF_A_SECOND) == share
