import pytest

from tests.environments import ROOT, program, run


@pytest.mark.parametrize(
    ("phase", "shown"), [("Running", "Progressing: stuck"), ("Failed", "Degraded: plain")]
)
def test_a_running_runs_health_carries_its_diagnosis(phase, shown):
    driver = f"""
        obj = {{status = {{phase = "{phase}", message = "plain", diagnosis = {{message = "stuck"}}}}}}
        local health = dofile("{ROOT}/gitops/argocd/tpurun.lua")
        io.write(health.status, ": ", health.message)
    """

    assert run(program("lua"), "-", input=driver).stdout == shown
