"""From the agent's writer, through the pod's reader or an excerpt, to the client's cursor."""

import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.client.logs.log_lines import Gap
from tpusystem.client.logs.stored_log import Cursor
from tpusystem.model import excerpts as packing
from tpusystem.remote.logs import StoredLog
from tpusystem_agent.supervisor.disk import excerpts, log_writer, mirror


@pytest.fixture(autouse=True, scope="module")
def small_segments():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(log_writer, "SEGMENT_BYTES", 1000)
        yield


def write(folder, count, most_bytes=1 << 30, on_full_segment=lambda: None):
    writer = log_writer.LogWriter(folder, most_bytes, on_full_segment)
    for number in range(count):
        writer.write(f"[run/1] {number} {hashlib.sha1(bytes(number)).hexdigest()}\n".encode())
    writer.write(b"[run/1 end]\n")
    writer.close()


def seen(items):
    """The lines' numbers, with None for a gap."""
    batches = (
        [None] if isinstance(item, Gap) else [int(line.text.split()[0]) for line in item] for item in items
    )
    return [number for batch in batches for number in batch]


def read(cursor, *folders):
    return seen(cursor.read(b"".join(StoredLog(folders, "run", 1, cursor.offset).read()), ""))


def has_one_gap(numbers, count):
    at = numbers.index(None)
    return at > 0 and numbers == [*range(at), None, *range(count - len(numbers) + at + 1, count)]


@given(count=st.integers(0, 100), size=st.integers(60, 2000))
def test_each_line_comes_once_however_often_the_reader_starts_anew(tmp_path_factory, count, size):
    write(folder := tmp_path_factory.mktemp("log"), count)
    cursor, numbers = Cursor(1, "pod", None), []

    while not cursor.ended:
        numbers += seen(cursor.read(next(StoredLog([folder], "run", 1, cursor.offset).read(size)), ""))

    assert numbers == list(range(count))


def test_past_its_size_the_middle_goes_unless_a_volume_has_it(tmp_path):
    disk, volume = tmp_path / "disk", tmp_path / "volume"
    write(disk, 500, most_bytes=4000, on_full_segment=lambda: mirror.copy_log(disk, volume))

    assert sum(path.stat().st_size for path in disk.iterdir()) < 4300
    assert has_one_gap(read(Cursor(1, "pod", None), disk), 500)
    assert read(Cursor(1, "pod", None), disk, volume) == list(range(500))


def test_a_full_disk_costs_a_marked_gap_and_raises_nothing(tmp_path, monkeypatch):
    write_all = log_writer.write_all

    def failing(file, data):
        if b"] 7 " in data:
            raise OSError(28, "No space left on device")
        write_all(file, data)

    monkeypatch.setattr(log_writer, "write_all", failing)
    write(tmp_path, 10)

    assert read(Cursor(1, "pod", None), tmp_path) == [*range(7), None, 8, 9]


@pytest.mark.parametrize("most_bytes", [4000, 1 << 30])
def test_an_excerpt_fits_its_limit_and_has_the_start_and_the_end(tmp_path, most_bytes):
    write(tmp_path, 500, most_bytes)

    data = excerpts.take(tmp_path, "run", 1, 1024)

    assert len(data) <= 1024
    assert has_one_gap(seen(Cursor(1, "pod", None).read(packing.unpack(data), "", start=0)), 500)


def test_a_follower_whose_pod_has_gone_finishes_with_the_excerpt(tmp_path):
    write(tmp_path, 500)
    excerpt, whole = packing.unpack(excerpts.take(tmp_path, "run", 1, 1024)), StoredLog([tmp_path], "run", 1)
    cursor = Cursor(1, "pod", None)
    assert not cursor.can_finish_with(excerpt)

    before = seen(cursor.read(b"".join(b"".join(whole.read()).splitlines(True)[:495]), ""))

    assert cursor.can_finish_with(excerpt)
    assert before + seen(cursor.read(excerpt, "", start=0)) == list(range(500))
