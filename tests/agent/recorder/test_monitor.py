"""The recorder and its reader around one file, with a clock of the test's own."""

import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tpusystem.model.records import MOST_RECENT_LAUNCHES, Record
from tpusystem_agent.recorder import monitor, record_file, recording


class Program:
    def __init__(self, folder, monkeypatch):
        self.now = 1000.0
        monitor.prepare(folder)
        monkeypatch.setattr(recording, "monotonic", lambda: self.now)
        monkeypatch.setattr(recording.Recorder, "_sample", lambda *_: None)
        self.recorder = recording.Recorder(str(folder / record_file.NAME))
        self._monitor = monitor.Monitor(folder, 90, lambda: self.now)
        self._launchables = {}
        assert self.recorder.claim()

    def launch(self, name="train_step", inputs=50, times=1, every=1.0):
        description = {"name": name, "shapes": "", "signature": name, "inputs": inputs}
        new = recording.Launchable(len(self._launchables) + 1, description)
        for _ in range(times):
            self.now += every
            self.recorder.note_launch(self._launchables.setdefault(name, new))

    def after(self, seconds=0):
        self.now += seconds
        return self._monitor.read([os.getpid()], detailed=True)


@pytest.fixture
def program(tmp_path, monkeypatch):
    return Program(tmp_path, monkeypatch)


def test_a_hang_takes_a_minute_at_least(program):
    program.launch(times=10, every=0.1)

    records = [program.after(seconds) for seconds in (59, 2, 30)]

    assert [(one.suspicious, one.overdue) for one in records] == [(False, False), (True, False), (True, True)]


def test_patience_grows_with_the_step(program):
    program.launch(times=3, every=40)

    assert [program.after(seconds).suspicious for seconds in (190, 20)] == [False, True]


def test_a_pause_that_has_ended_once_raises_no_second_alarm(program):
    program.launch(times=20)
    assert program.after(100).suspicious
    program.launch(times=20)
    program.after()

    assert [program.after(seconds).suspicious for seconds in (150, 60)] == [False, True]


def test_compiling_is_neither_a_hang_nor_part_of_a_step(program):
    program.after(7)
    program.launch(times=3)
    program.recorder.begin_compiling()
    during = program.after(900)
    program.recorder.end_compiling()
    program.launch(times=2)

    after = program.after()

    assert (during.compiling, during.suspicious, during.overdue) == (True, False, False)
    assert (after.step_seconds, after.compiling_seconds, after.starting_seconds) == (1, 900, 8)


def test_the_step_is_the_computation_that_takes_the_model(program):
    for _ in range(100):
        program.launch("fold_in", inputs=2, times=3, every=0.1)
        program.launch(every=0.2)

    record = program.after()

    assert (record.launches, record.program, record.step_seconds) == (400, "train_step", 0.5)
    assert [record.launch(number).name for number in (399, 400)] == ["fold_in", "train_step"]
    assert record.launch(400 - MOST_RECENT_LAUNCHES) is None


def test_ever_new_computations_keep_the_record_small(program):
    for number in range(1000):
        program.launch(f"computation_{number}")

    record = program.after()

    assert (len(record.computations), record.launch(1000).name) == (32, "computation_999")


@example(cells={record_file.PID: float("nan")}, text=b"", length=record_file.SIZE)
@given(st.dictionaries(st.integers(0, 24), st.floats()), st.binary(max_size=20), st.integers(0, 200_000))
def test_a_program_that_ruins_the_file_does_not_break_the_agent(tmp_path_factory, cells, text, length):
    folder = tmp_path_factory.getbasetemp()
    data = bytearray(record_file.SIZE)
    for index, value in cells.items():
        memoryview(data).cast("d")[index] = value
    data[-(1 << 16) : -(1 << 16) + len(text)] = text
    (folder / record_file.NAME).write_bytes(data[:length])

    reader = monitor.Monitor(folder, 60)

    assert isinstance(reader.read([1], detailed=True), Record)
    assert len(reader.thread) == 2
