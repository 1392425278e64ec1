import os
import time

import pytest

from tests.cluster.tenant import until
from tpusystem.model.observations import Folder
from tpusystem_agent.supervisor.monitoring.findings import disk_use

MIB = 1 << 20


@pytest.fixture
def pod(tmp_path, monkeypatch):
    monkeypatch.setattr(disk_use, "_roots", lambda work: [work, tmp_path / "home"])
    return tmp_path


def write(path, mebibytes):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(os.urandom(mebibytes * MIB))


def a_new_moment(pod):
    """By the clock of the files."""

    def now():
        (pod / "clock").touch()
        return (pod / "clock").stat().st_ctime

    before = now()
    return until(lambda: (later := now()) > before and later) - 1e-4


def test_folders_are_told_apart_from_the_image_and_by_the_run_that_wrote_them(pod):
    write(pod / "home/.local/from-the-image", 9)
    starts = [(a_new_moment(pod), "first")]
    write(pod / "home/.cache/models/a/one", 3)
    starts.append((a_new_moment(pod), "second"))
    write(pod / "home/.cache/models/b/two", 2)
    os.utime(pod / "home/.cache/models/b/two", (0, 0))
    write(pod / "work/files/out", 1)
    os.link(pod / "work/files/out", pod / "work/files/again")

    use = disk_use.measure(pod / "work", starts, 60)

    assert use.size == 6 * MIB
    assert use.largest == (
        Folder(f"{pod}/home/.cache/models", 5 * MIB, "first", 3 * MIB),
        Folder(f"{pod}/work/files", MIB),
    )


def test_a_walk_that_takes_too_long_gives_no_figure(pod):
    write(pod / "work/file", 1)

    assert disk_use.measure(pod / "work", [(time.time(), "run")], -1) is None
