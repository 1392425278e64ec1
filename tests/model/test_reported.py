import os

import numpy as np
import pytest

from tpusystem.model import environment, reported


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(reported, "_names", set())
    monkeypatch.setenv(environment.REPORTED, str(tmp_path / "reported"))
    return tmp_path / "reported"


def test_the_latest_of_each_number_arrives_exactly(folder):
    reported.report(loss=2.5, tokens=np.int64(2**60 + 1), done=True)
    reported.report(loss=np.float32("nan"), **{"eval/loss": -1e-30, "top@5": np.array(float("inf"))})

    assert reported.read(folder) == {
        "done": "1",
        "eval/loss": "-1e-30",
        "loss": "nan",
        "tokens": str(2**60 + 1),
        "top@5": "inf",
    }


@pytest.mark.parametrize(
    ("numbers", "words"),
    [
        ({"loss": "0.5"}, "must be a number"),
        ({"loss": [1, 2]}, "must be one number"),
        ({"loss": np.ones(2)}, "must be one number"),
        ({"../loss": 1}, "cannot be reported"),
        ({f"n{number}": 1 for number in range(17)}, "can report 16 names"),
    ],
)
def test_a_mistake_shows_outside_a_run_too(numbers, words, monkeypatch):
    monkeypatch.delenv(environment.REPORTED)
    reported.report(n0=1)

    with pytest.raises((TypeError, ValueError), match=words):
        reported.report(**numbers)


def test_whatever_else_a_program_puts_there_is_ignored(folder):
    reported.report(loss=1)
    (folder / "long").write_text("1" * 10**6)
    (folder / "text").write_bytes(b"\x1b[2J\xff")
    (folder / "folder").mkdir()
    os.mkfifo(folder / "pipe")

    assert reported.read(folder) == {"loss": "1"}
