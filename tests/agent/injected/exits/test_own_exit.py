import pytest

from tests.agent.injected.exits.test_system_exit import python
from tpusystem_agent.supervisor.monitoring.exits.follower import ExitFollower
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents


@pytest.mark.parametrize("ending", ["{}['lr']", "sys.exit(3)"])
@pytest.mark.parametrize(("module", "fails_the_run"), [("import jax", True), ("import json", False)])
def test_a_failed_script_is_judged_although_the_command_deletes_it(tmp_path, ending, module, fails_the_run):
    (model := tmp_path / "model.py").write_text(module)
    (script := tmp_path / "train.py").write_text(f"import sys\n{ending}\nimport model")
    exits = ExitFollower(ProgramEvents(tmp_path))

    python(tmp_path, script)
    script.unlink()
    model.unlink()
    exits.read([])

    failure = exits.judge_early_errors(["sh", "-c", "python train.py; rm *.py"], {}, "")
    assert (failure is not None) == fails_the_run


@pytest.mark.parametrize(("status", "failures"), [(0, []), (3, [3])])
def test_an_exit_code_may_be_one_of_numpys_integers(tmp_path, status, failures):
    (tmp_path / "jax.py").touch()
    (tmp_path / "train.py").write_text(f"import os, jax, numpy\nos._exit(numpy.int32({status}))")
    exits = ExitFollower(ProgramEvents(tmp_path))

    assert python(tmp_path, tmp_path / "train.py").returncode == status
    exits.read([])

    assert [note.status for note in filter(None, [exits.failure()])] == failures
