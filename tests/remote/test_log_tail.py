from hypothesis import given, settings
from hypothesis import strategies as st

from tpusystem.client.logs.stored_log import Cursor
from tpusystem.model import marks
from tpusystem.remote import logs

OUT = marks.prefix("run", 1, marks.LineKind.OUT)


def last_lines(folder, start, count):
    cursor = Cursor(1, "pod", None)
    cursor.offset = start
    batches = [
        item for data in logs.StoredLog([folder], "run", 1, start).read() for item in cursor.read(data, "")
    ]
    return [line.text for batch in batches for line in batch][-count:]


@settings(max_examples=10)
@given(st.integers(1, 3000), st.integers(1, 50))
def test_a_logs_end_gives_the_same_last_lines_as_all_of_it(tmp_path_factory, count, parts):
    folder = tmp_path_factory.mktemp("log")
    first_parts = f"{marks.cut('run', 1)}\n{OUT}{'x' * 1000}\n" * (parts - 1)
    logs.segment_path(folder, 0).write_text(
        "".join(f"{first_parts}{OUT}{number:01000}\n" for number in range(6000 // parts))
    )

    start = logs.StoredLog([folder], "run", 1).start_of_the_last(count)

    assert last_lines(folder, start, count) == last_lines(folder, 0, count)
    assert start or count * parts > 500
