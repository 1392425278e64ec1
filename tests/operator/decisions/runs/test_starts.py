from dataclasses import replace

import pytest

from tests.operator.simulation.world import ready
from tpusystem.model.reports import Evidence, Fault, Reason

PYTHON = {"command": ["python", "train.py"]}


def test_a_primed_run_gets_an_epoch_of_its_own_and_the_systems_preload():
    world = ready("2x4").apply(accelerator="v5e", topology="2x4", preload=["flax"]).settle()
    epoch = world.status().epoch

    world.submit("train", start="Primed", env=[{"name": "XLA_FLAGS", "value": "--a"}], **PYTHON).settle()

    assert world.status().epoch == epoch + 1
    told = [(one.program.primed, one.program.warm, one.launch.preload) for one in world.programs()]
    assert told == [(True, False, ("flax",))] * 2


def test_slow_imports_reach_the_runs_status_even_as_it_ends():
    world = ready("2x4").submit("train").settle()
    first, second = world.programs()

    second.exit(0)
    first.end(attempt=replace(first.agent.worker.report.attempt, succeeded=True, import_seconds=7))

    status = world.settle().runs["train"].status
    assert (status.phase, status.import_seconds) == ("Succeeded", 7)


@pytest.mark.parametrize(
    ("reason", "evidence", "is_dead"),
    [(Reason.RUNTIME_CRASHED, Evidence.OUTSIDE, True), (Reason.PROGRAM_FAILED, Evidence.OWN, False)],
)
def test_the_others_are_told_when_a_peer_was_killed(reason, evidence, is_dead):
    world = ready("2x4").submit("train").settle()
    first, second = world.programs()

    first.end(fault=Fault(reason, evidence, "ended"))
    world.after(3)

    assert (second.stopping, second.peer_is_dead) == (True, is_dead)
