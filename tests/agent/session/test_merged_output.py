from hypothesis import given
from hypothesis import strategies as st

from tpusystem_agent.session.hub.merged_output import MergedOutput


def shown(*writes):
    output = MergedOutput(patience=2)
    texts = [text for process, data in writes for text in output.add(process, False, data, now=0)]
    return "".join(text for _, text in [*texts, *output.end_cell()])


@given(st.lists(st.text("ab\n", max_size=5), max_size=8), st.randoms())
def test_what_all_hosts_print_is_shown_once_in_any_order_of_arrival(fragments, random):
    turns = [process for process in range(3) for _ in fragments]
    random.shuffle(turns)
    left = {process: iter(fragments) for process in range(3)}

    assert shown(*((process, next(left[process])) for process in turns)) == "".join(fragments)


def test_hosts_that_differ_alike_share_a_label_and_repeats_are_kept():
    writes = [(0, "ok"), (3, "bad\n"), (1, "bad\nbad\n"), (2, "ba"), (2, "d\n")]

    assert shown(*writes) == "ok\n[processes 1-3] bad\n[process 1] bad\n"


def test_a_line_waits_for_process_0_but_not_for_the_end_of_the_cell():
    output = MergedOutput(patience=2)
    output.add(1, True, "10%\r100%\n", now=0)

    assert (list(output.due(1)), list(output.due(2))) == ([], [(True, "[process 1] 100%\n")])
