from dataclasses import replace

import pytest

from tpusystem.model.orders import Launch, Program
from tpusystem_agent.supervisor.disk.local_checkpoints import hand_to

FIRST = Program("train", "uid", 1, ("true",))
SECOND = replace(FIRST, attempt=2)
LAUNCH = Launch(1, 2, 0, 1, 1, "", "127.0.0.2:8482", 4, 300, 60)


@pytest.fixture
def left_for(tmp_path, monkeypatch):
    (folder := tmp_path / "memory").mkdir()
    monkeypatch.setenv("TPUSYSTEM_LOCAL_CHECKPOINT_DIR", str(folder))
    hand_to(FIRST, LAUNCH, tmp_path)
    for name in ("tpusystem-copies", "100", "replicator.failed", "job-s0-n1-w0.restore"):
        (folder / name).mkdir()

    def left_for(program, launch=LAUNCH):
        hand_to(program, launch, tmp_path)
        assert (folder / "jax-init-info.txt").read_text() == f"{launch.rank}\n{launch.coordinator}\n"
        return {path.name for path in folder.iterdir()} - {"jax-init-info.txt"}

    return left_for


def test_the_next_attempt_finds_the_checkpoints_and_no_old_requests(left_for):
    assert left_for(SECOND, replace(LAUNCH, coordinator="127.0.0.3:8483")) == {"tpusystem-copies", "100"}


def test_another_run_finds_nothing_even_under_the_same_name(left_for):
    assert left_for(replace(FIRST, uid="other")) == set()


def test_setting_a_spare_up_removes_nothing(left_for):
    assert "100" in left_for(replace(FIRST, uid="needs", set_up_only=True))


@pytest.mark.parametrize(
    ("program", "launch"), [(replace(FIRST, attempt=3), LAUNCH), (SECOND, replace(LAUNCH, rank=0))]
)
def test_orbaxs_own_steps_go_if_the_pod_has_missed_an_attempt_or_changed_its_rank(left_for, program, launch):
    assert left_for(program, launch) == {"tpusystem-copies"}
