"""The recorder and its reader around one file, with a clock of the test's own."""

import math
import os

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tpusystem.model.records import MOST_RECENT_LAUNCHES, Record
from tpusystem_agent.injected.recorder import recording
from tpusystem_agent.ipc import record_file
from tpusystem_agent.supervisor.monitoring import record_reader
from tpusystem_agent.supervisor.monitoring.pace import MOST_QUEUED


class OutputCopier:
    """Of a launch that is done at a given time."""

    def __init__(self, program, ready_at):
        self._program, self.ready_at, self.donated = program, ready_at, False

    def is_deleted(self):
        return self.donated

    def is_ready(self):
        return self._program.now >= self.ready_at


class Program:
    def __init__(self, folder, monkeypatch):
        self.now = 1000.0
        record_reader.prepare(folder)
        monkeypatch.setattr(recording, "monotonic", lambda: self.now)
        monkeypatch.setattr(recording.Recorder, "_sample", lambda *_: None)
        self.recorder = recording.Recorder(str(folder / record_file.NAME))
        self._monitor = record_reader.RecordReader(folder, 90, lambda: self.now)
        self._launchables = {}
        assert self.recorder.claim()

    def launch(self, name="train_step", inputs=50, times=1, every=1.0):
        for _ in range(times):
            self.now += every
            self.dispatch([OutputCopier(self, self.now)], name, inputs)

    def dispatch(self, outputs, name="train_step", inputs=50):
        if launchable := self._launchables.get(name):
            self.recorder.note_launch(launchable, outputs)
            return
        description = {"name": name, "shapes": "", "signature": name, "inputs": inputs}
        launchable = self._launchables[name] = recording.Launchable(len(self._launchables) + 1, description)
        self.recorder.note_launch(launchable)
        self.recorder.note_return(launchable.probe.choose(outputs, dict.fromkeys(range(len(outputs)), 4)))

    def train(self, steps, step_seconds, sync_every, has_loss):
        """As on a TPU, with its state donated. Yields a record at each sample."""
        states = []
        for step in range(1, steps + 1):
            if len(states) >= MOST_QUEUED:
                yield from self.wait_for(states[-MOST_QUEUED], step_seconds / 10)
            self.now += 0.002
            ready_at = max(self.now, states[-1].ready_at if states else 0) + step_seconds
            for donated in states[-1:]:
                donated.donated = True
            states.append(OutputCopier(self, ready_at))
            self.dispatch([states[-1], *[OutputCopier(self, ready_at)] * has_loss])
            if step % sync_every == 0:
                yield from self.wait_for(states[-1], step_seconds / 10)

    def wait_for(self, output, sample_seconds):
        while not output.is_ready():
            yield self.after(min(sample_seconds, output.ready_at - self.now + 1e-6))

    def after(self, seconds=0):
        self.now += seconds
        self.recorder._take_sample(0.1)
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


def test_a_program_that_dies_before_its_first_launch_never_got_past_its_start(program):
    assert program.after(600).starting_seconds == 600

    assert program._monitor.read(living=[]).starting_seconds == 600


def test_the_step_is_the_computation_that_takes_the_model(program):
    for _ in range(100):
        program.launch("fold_in", inputs=2, times=3, every=0.1)
        program.launch(every=0.2)

    record = program.after()

    assert (record.launches, record.program, record.step_seconds) == (400, "train_step", 0.5)
    assert [record.launch(number).name for number in (399, 400)] == ["fold_in", "train_step"]
    assert record.launch(400 - MOST_RECENT_LAUNCHES) is None


@pytest.mark.parametrize("has_loss", [True, False], ids=["with a loss", "all outputs donated"])
@pytest.mark.parametrize("sync_every", [1, 20, 40, 80])
@pytest.mark.parametrize("step_seconds", [3, 15])
def test_a_host_that_runs_ahead_has_its_devices_pace_and_no_hang(program, step_seconds, sync_every, has_loss):
    records = list(program.train(80, step_seconds, sync_every, has_loss))

    assert not any(record.suspicious or record.overdue for record in records)
    paces = [record.step_seconds for record in records if record.step_seconds]
    assert paces == pytest.approx([step_seconds] * len(paces), rel=0.15)
    assert records[-1].step_seconds == pytest.approx(step_seconds, rel=0.03)


@pytest.mark.parametrize(("donates_all", "seconds"), [(False, 90), (True, 90 + 31 * 3)])
def test_a_queue_that_stops_moving_is_overdue_all_the_same(program, donates_all, seconds):
    list(program.train(20, 3, 20, has_loss=not donates_all))
    program.after()
    for left in reversed(range(MOST_QUEUED)):
        state, loss = OutputCopier(program, math.inf), OutputCopier(program, math.inf)
        state.donated = left > 0
        program.dispatch([state] if donates_all else [state, loss])

    assert [program.after(more).overdue for more in (seconds - 2, 4)] == [False, True]


def test_launches_that_finish_on_one_host_alone_are_activity_too(program):
    program.launch(times=3)
    outputs = [OutputCopier(program, program.now + 15 * number) for number in range(1, 33)]
    for output in outputs:
        program.recorder.note_local_launch(output)

    records = list(program.wait_for(outputs[-1], 1))

    assert max(record.quiet_seconds for record in records) <= 16
    assert records[-1].launches == 3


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

    reader = record_reader.RecordReader(folder, 60)

    assert isinstance(reader.read([1], detailed=True), Record)
    assert reader.threads.keys() == {reader.pid}
