import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.model.gloo import GreetingFilter, without_greetings

WRITES = ["[Gloo] Rank ", "1", " is connected to ", "15", " peer ranks. "]
WRITES += ["Expected number of connected peer ranks is : ", "15", "\n"]
GREETING = "".join(WRITES)


@given(st.integers(len(WRITES[0]), len(GREETING)))
def test_a_greeting_is_dropped_wherever_it_is_cut(cut):
    feed = GreetingFilter().feed

    assert feed("50%" + GREETING[:cut]) + feed(GREETING[cut:] + "[Gloo] failed\n") == "50%[Gloo] failed\n"


@given(st.permutations([*range(4)] * len(WRITES)))
def test_the_greetings_of_several_threads_are_dropped_however_they_are_mixed(turns):
    threads = [iter(WRITES) for _ in range(4)]
    writes = ["1\n", *(next(threads[turn]) for turn in turns), "2\n", "\n"]

    assert "".join(map(GreetingFilter().feed, writes)) == "1\n2\n\n"
    assert without_greetings("".join(writes)) == "1\n2\n\n"


@pytest.mark.parametrize(
    "text",
    ["[Gloo] Rank 3\n", "[Gloo] Rank 3 has failed", GREETING.replace("to ", "to loss 0.5"), WRITES[0] * 2000],
    ids=["short", "other words", "interrupted", "endless"],
)
def test_other_text_is_neither_lost_nor_held_back(text):
    feed = GreetingFilter().feed

    assert (feed(text), feed(f"7\n{GREETING}8\n")) == (text, "7\n8\n")
