from hypothesis import given
from hypothesis import strategies as st

from tpusystem.api.common import rfc3339, unix_time
from tpusystem.api.run import TPURun
from tpusystem.client.logs.log_lines import LONGEST_LINE
from tpusystem.client.logs.pod_log import RunLineFilter

START = 1_800_000_000
RUN = TPURun.model_validate(
    {
        "metadata": {"name": "train", "uid": "new"},
        "spec": {"system": "demo", "command": ["true"]},
        "status": {"startTime": START},
    }
)


def stamped(*lines, at=START + 1):
    return [f"{rfc3339(at)} {line}".encode() for line in lines]


def line_filter(first=1, last=1):
    return RunLineFilter(RUN, range(first, last + 1), "pod")


def texts(lines):
    return [line.text for line in lines]


def test_an_earlier_run_of_the_same_name_is_told_apart_by_its_uid():
    reader = line_filter()
    earlier = stamped("[train/1 begin old]", "[train/1] stale", "[train/1 end]")
    ours = stamped("[train/1 begin new]", "the agent's own", "[train/1] out", "[train/1 err] err")

    lines = reader.feed(earlier + ours)

    assert [(line.text, line.is_error) for line in lines] == [("out", False), ("err", True)]
    assert not reader.ended


def test_only_the_last_attempts_closing_line_ends_it():
    reader = line_filter(1, 2)

    reader.feed(stamped("[train/1 begin new]", "[train/1 end]"))
    assert not reader.ended
    reader.feed(stamped("[train/2 begin new]", "[train/2 end]"))
    assert reader.ended


def test_an_attempt_without_a_closing_line_ends_where_the_next_begins():
    reader = line_filter()

    lines = reader.feed(stamped("[train/1 begin new]", "[train/1] a", "[train/2 begin new]", "[train/2] b"))

    assert texts(lines) == ["a"]
    assert reader.ended


def test_after_rotation_the_time_says_whose_a_line_is():
    log = stamped("[train/1] stale", at=START - 5) + stamped("[train/1] ours")

    assert texts(line_filter().feed(log)) == ["ours"]


def test_a_nodes_own_time_zone_is_understood():
    reader = line_filter()
    reader.feed([b"2027-01-15T10:00:07.123456789+02:00 [train/1 begin new]"])

    assert reader.rewind() == "2027-01-15T08:00:07Z"


@given(st.lists(st.sampled_from([0, 0, 0.25, 1.5]), max_size=20), st.lists(st.integers(0, 21), max_size=5))
def test_each_line_comes_once_wherever_the_connection_drops(pauses, drops):
    log, now = [(START, "[train/1 begin new]")], START
    for number, pause in enumerate(pauses):
        now += pause
        log.append((now, f"[train/1] {number}"))
    reader, seen = line_filter(), []

    for drop in [*drops, None]:
        since = unix_time(reader.rewind())
        seen += reader.feed([stamped(line, at=at)[0] for at, line in log if at >= since][:drop])

    assert texts(seen) == [str(number) for number in range(len(pauses))]


def test_a_cut_line_is_joined_around_the_other_stream_wherever_the_connection_drops():
    first, second = ["[train/1 cut]", "[train/1] a"], ["[train/1 cut]", "[train/1] b"]
    log = stamped(
        "[train/1 begin new]", *first, "[train/1 err] between", *second, "[train/1] c", "[train/1] d"
    )

    for drop in range(len(log)):
        reader = line_filter()
        before = reader.feed(log[:drop])
        reader.rewind()

        assert texts(before + reader.feed(log)) == ["between", "abc", "d"]


def test_a_cut_line_whose_agent_died_is_delivered_as_far_as_it_came():
    reader = line_filter(1, 2)
    log = ["[train/1 begin new]", "[train/1 cut]", "[train/1] a", "[train/2 begin new]"]

    lines = reader.feed(stamped(*log, "[train/2 cut]", "[train/2] b")) + reader.flush()

    assert [(line.attempt, line.text) for line in lines] == [(1, "a"), (2, "b")]


def test_a_line_over_the_limit_comes_as_several():
    part = ["[train/1 cut]", "[train/1] " + "x" * (LONGEST_LINE // 4)]

    lines = line_filter().feed(stamped(*part * 4, "[train/1] rest"))

    assert [len(line.text) for line in lines] == [LONGEST_LINE, len("rest")]


@given(st.integers(0, 12), st.integers(0, 12))
def test_lines_that_were_rotated_away_never_go_unnoticed(start, length):
    log = ["[train/1 begin new]"]
    for count in (3, 6, 9):
        log += [*["[train/1] a", "[train/1 err] b", "[train/1] c"], f"[train/1 lines {count}]"]
    reader = line_filter()

    lines = reader.feed(stamped(*log[:start], *log[start + length :], "[train/1 end]"))

    if start == 0 and length:
        assert reader.gaps == ["The start of the output is missing"]
    elif start + length < len(log):
        assert reader.gaps == [f"{9 - len(lines)} lines of the output are missing"] * (len(lines) < 9)
