"""What `status` says of a run's time and its checkpoints."""

import re
import time

import pytest

from tpusystem.api.run import TPURun
from tpusystem_cli.views.run import show_run

PROGRESS = {"launches": 50}


@pytest.fixture
def rows_of(capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")

    def rows(phase="Running", **status):
        spec = {"system": "demo", "command": ["python", "train.py"]}
        resource = {"metadata": {"name": "train", "uid": "1"}, "spec": spec}
        show_run(TPURun.model_validate(resource | {"status": {"phase": phase, **status}}))
        lines = capsys.readouterr().out.splitlines()
        return dict(found.groups() for line in lines if (found := re.fullmatch(r"  (\S.*?)  +(.*)", line)))

    return rows


def test_neither_repeated_work_nor_checkpoints_nor_the_queue_count_as_useful(rows_of):
    rows = rows_of(time={"queued": 500, "running": 60, "checkpointing": 10, "repeated": 25, "lost": 5})

    assert rows["Useful"] == "60%"
    assert "10% checkpointing, 25% repeated, 5% lost" in rows["Time"]


def test_what_cannot_be_known_is_called_unknown(rows_of):
    rows = rows_of(time={"running": 60, "unknown": 30, "lost": 10}, progress=PROGRESS)

    assert rows["Useful"].startswith("unknown, from 60% to 90%")
    assert rows["Checkpoint"].startswith("unknown")
    assert "checkpointing" not in rows["Time"]


def test_a_program_that_can_save_and_has_not_has_no_checkpoint_yet(rows_of):
    assert rows_of(time={"running": 9, "checkpointing": 0}, progress=PROGRESS)["Checkpoint"] == "none yet"


@pytest.mark.parametrize(("phase", "advice"), [("Failed", "kubectl tpu resume train"), ("Succeeded", None)])
def test_the_last_checkpoint_has_its_age_and_a_failed_run_its_way_on(rows_of, phase, advice):
    checkpoint = {"time": time.time() - 7200, "launch": 50, "attempt": 1, "step": 4000, "inMemory": True}

    rows = rows_of(phase, checkpoint=checkpoint)

    assert re.fullmatch(r"step 4,000, in memory, (2h|120m) ago", rows["Checkpoint"])
    assert rows.get("To go on") == advice


def test_reported_numbers_have_their_row(rows_of):
    assert rows_of(reported={"loss": "0.5"})["Reported"] == "loss 0.5"


@pytest.mark.parametrize(
    ("phase", "first"), [("Running", "step 67, in memory"), ("Failed", "step 1, in storage")]
)
def test_a_run_that_has_ended_shows_the_step_that_resume_would_restore(rows_of, phase, first):
    checkpoint = {"time": 9, "launch": 67, "attempt": 1, "step": 67, "inMemory": True}

    row = rows_of(phase, checkpoint=checkpoint | {"inStorage": {"time": 1, "step": 1}})["Checkpoint"]

    assert row.startswith(first) and "step 1, in storage" in row


def test_a_run_that_has_recovered_still_names_the_node_that_failed(rows_of):
    failure = {"reason": "RuntimeCrashed", "message": "Worker 0 (node pool-a-1) was killed.", "attempt": 1}

    assert rows_of("Succeeded", attempt=2, failure=failure)["Cause"] == failure["message"]
    assert "Cause" not in rows_of("Failed", attempt=1, failure=failure)
