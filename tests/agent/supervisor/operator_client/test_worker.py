from dataclasses import replace

import pytest

from tests.operator.simulation.agents import Agent
from tpusystem.model.orders import Launch, Order, Program, Stop

LAUNCH = Launch(0, 1, 0, 1, 0, "10.0.0.1", "10.0.0.1:8482", 4, 300, 60)
PROGRAM = Program("train", "run-uid", 1, ("true",))


@pytest.fixture
def agent():
    return Agent("system-uid", starts=[])


def order(agent, epoch, **fields):
    return Order("system-uid", agent.worker.report.boot, epoch, LAUNCH, **fields)


def test_hearing_an_order_again_changes_nothing_even_after_the_command_has_ended(agent):
    for _ in range(3):
        agent.apply_order(order(agent, 1, program=PROGRAM))
        agent.processes.exit(0)

    assert len(agent.starts) == 1
    assert agent.worker.report.attempt.succeeded


@pytest.mark.parametrize("other", [{"epoch": 1}, {"boot": "an earlier start"}, {"system": "another"}])
def test_an_order_that_is_old_or_for_somebody_else_is_ignored(agent, other):
    agent.apply_order(order(agent, 2))

    agent.apply_order(replace(order(agent, 3, program=PROGRAM), **other))

    assert (agent.worker.report.epoch, agent.starts) == (2, [])


def test_an_epoch_that_was_stopped_before_it_began_never_begins(agent):
    agent.apply_order(order(agent, 1, stop=Stop(0)))
    agent.apply_order(order(agent, 1, program=PROGRAM))

    assert (agent.worker.report.ended, agent.processes) == (True, None)
