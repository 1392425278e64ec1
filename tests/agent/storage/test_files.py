import os

import pytest

from tpusystem.model import wire
from tpusystem.remote.frames import Refusal
from tpusystem.remote.places import Place
from tpusystem.remote.requests import Action, Request
from tpusystem_agent.removal import remove
from tpusystem_agent.storage import mirror
from tpusystem_agent.storage.stored_attempt import StoredAttempt

KIB = 1024


def attempt(work, name, written=(), output=(), number=1, runs_folder=None, finish=True):
    """`written` and `output` are sizes by path."""
    remove(files := work / "files")
    stored = StoredAttempt(str(work), name, "uid", number, "0", runs_folder and str(runs_folder))
    stored.make_room()
    files.mkdir()
    (files / "given.py").touch()
    stored.note_directory(files)
    stored.note_start()
    for folder, sizes in ((files, written), (stored.output, output)):
        for path, size in dict(sizes).items():
            (folder / path).parent.mkdir(exist_ok=True)
            (folder / path).write_bytes(bytes(size))
    if finish:
        stored.finish()
    return stored


def place(work, name, runs_folder=None):
    return Place(work, Request(Action.DOWNLOAD, name, "uid", "0", runs_folder and str(runs_folder)))


def test_what_a_run_wrote_is_kept_and_what_it_was_given_is_not(tmp_path):
    attempt(tmp_path, "first", {"out/a": 1, "__pycache__/given.pyc": 1}, {"b": 2})
    attempt(tmp_path, "second", {"out/a": 3})

    first = place(tmp_path, "first")

    assert [first.source(path).stat().st_size for path in ("out/a", "b")] == [1, 2]
    with pytest.raises(Refusal, match=r"has no given\.py from the run first, which has b and out$"):
        first.source("given.py")


def test_only_the_last_five_runs_are_kept(tmp_path):
    for number in range(7):
        os.utime(attempt(tmp_path, f"run{number}").folders[0].path, (number, number))

    assert sorted(path.name for path in (tmp_path / "runs").iterdir()) == [f"run{n}-uid" for n in range(1, 7)]


def test_large_files_of_earlier_runs_go_first_and_cp_is_told(tmp_path, monkeypatch):
    monkeypatch.setenv(wire.DISK_BYTES, str(1000 * KIB))
    attempt(tmp_path, "first", {"out/small": 1, "out/medium": 60 * KIB, "out/large": 200 * KIB})
    attempt(tmp_path, "second", output={"checkpoint": 500 * KIB})

    again, first = attempt(tmp_path, "second", number=2), place(tmp_path, "first")

    assert sorted(path.name for path in first.source("out").iterdir()) == ["medium", "small"]
    assert first.left_out(first.source("out")) == ["large"]
    with pytest.raises(Refusal, match="too large to keep"):
        first.source("out/large")
    assert (again.output / "checkpoint").exists()


def test_a_restarted_container_copies_its_files_to_the_volume_as_far_as_they_fit(tmp_path, monkeypatch):
    monkeypatch.setattr(mirror, "MOST_FILE_BYTES", 100 * KIB)
    work, volume = tmp_path / "work", tmp_path / "volume"
    attempt(
        work, "died", {"small": 1, "large": 200 * KIB}, {"model": 200 * KIB}, runs_folder=volume, finish=False
    )

    StoredAttempt.left_behind(work).finish()

    assert StoredAttempt.left_behind(work) is None
    remove(work)
    reader = place(work, "died", volume)
    assert all(reader.source(path).is_relative_to(volume) for path in ("small", "model"))
    assert reader.left_out(reader.source(".")) == ["large"]
