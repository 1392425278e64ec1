from tpusystem.api.run import RunStatus
from tpusystem.model.curves import Point
from tpusystem_cli.dashboard.pages.run import _latest_numbers


def test_after_a_restart_the_step_goes_back_with_the_loss():
    status = RunStatus(phase="Running", attempt=2, reported={"step": "168", "loss": "0.1"})
    history = {1: {"loss": [Point(0, 10, 168, 0.1)]}, 2: {"loss": [Point(0, 20, 101, 0.3)]}}

    assert _latest_numbers(status, history) == {"step": 101, "loss": 0.3}
