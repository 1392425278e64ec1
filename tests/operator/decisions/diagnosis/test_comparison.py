from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.operator.simulation.records import STEP, one_odd, still, then_launched, waiting
from tpusystem.model.records import Computation, Outcome, ProcessState, Record, Wait
from tpusystem_operator.decisions.diagnosis.comparison import compare

BARRIER = Wait("the barrier 'restored'", is_barrier=True, blocks_launches=True)
SAVING = replace(BARRIER, blocks_launches=False)
WIDER = Computation("train_step", "float32[8,4096]", "wider", "two", first_launch=5)
OTHER_CONSTANTS = replace(STEP, fingerprint="two", first_launch=5)
LEFT = still(state=ProcessState.LEAVING)

HOLDUPS = {
    "one launch behind": (one_odd(still(4), waiting(5)), "HostStuck", [2], 5),
    "the others are far ahead": (one_odd(still(4), waiting(36)), "HostStuck", [2], 5),
    "the others are apart too": ([waiting(5), waiting(30), still(4), waiting(9)], "HostStuck", [2], 5),
    "the GIL hides its last launch": (
        one_odd(still(4, last_launch=Outcome.UNKNOWN, holds_gil=True), waiting(5)),
        "HostStuck",
        [2],
        5,
    ),
    "one of two": ([waiting(5), still(4)], "HostStuck", [1], 5),
    "it also saves in the background": (one_odd(still(4, wait=SAVING), waiting(5)), "HostStuck", [2], 5),
    "absent from a barrier": (one_odd(still(4), still(4, barriers=1, wait=BARRIER)), "HostStuck", [2], 5),
    "it never joined": (one_odd(Record(), still(0, barriers=1, wait=BARRIER)), "HostStuck", [2], 1),
    "a short shard": (one_odd(LEFT, waiting(5)), "HostLeft", [2], 5),
    "a long shard": (one_odd(waiting(5), LEFT), "HostLeft", [], 5),
    "other shapes": (one_odd(then_launched(waiting(5), WIDER), waiting(5)), "ProgramsDiverged", [2], 5),
    "two against two": (
        [then_launched(waiting(5), WIDER)] * 2 + [waiting(5)] * 2,
        "ProgramsDiverged",
        [],
        5,
    ),
    "other code with the same shapes": (
        one_odd(then_launched(waiting(5), OTHER_CONSTANTS), waiting(5)),
        "ProgramsDiverged",
        [2],
        5,
    ),
    "other constants that have worked before": (
        one_odd(replace(waiting(5), computations=(replace(STEP, fingerprint="two"),)), waiting(5)),
        "AllWaiting",
        [],
        5,
    ),
    "all have launched": ([waiting(5)] * 4, "AllWaiting", [], 5),
    "the last host waits for its devices too": (one_odd(waiting(5), waiting(30)), "AllWaiting", [], 5),
    "one launches what no other does": (one_odd(waiting(5), still(4)), "AllWaiting", [], 4),
    "one is at a barrier that no other wants": (
        one_odd(still(4, barriers=1, wait=BARRIER), waiting(5)),
        "AllWaiting",
        [],
        4,
    ),
}


@pytest.mark.parametrize(("records", "reason", "culprits", "launch"), HOLDUPS.values(), ids=HOLDUPS)
def test_who_holds_the_program_up(records, reason, culprits, launch):
    holdup = compare(records)

    assert (holdup.reason, list(holdup.culprits), holdup.launch) == (reason, culprits, launch)


@pytest.mark.parametrize("records", [[still(4)] * 4, one_odd(still(4), LEFT), one_odd(LEFT, still(4))])
def test_a_pause_in_which_nobody_waits_is_no_holdup(records):
    assert compare(records) is None


def test_the_one_that_the_rest_wait_for_at_exit_is_named_when_the_attempt_ends():
    holdup = compare(one_odd(still(4), LEFT), is_over=True)

    assert (holdup.reason, holdup.culprits) == ("HostStuck", [2])


any_record = st.builds(
    still,
    st.integers(0, 4),
    last_launch=st.sampled_from(Outcome),
    barriers=st.integers(0, 2),
    wait=st.sampled_from([None, BARRIER, SAVING, Wait("a key")]),
).flatmap(lambda record: st.sampled_from([record, replace(record, state=ProcessState.LEAVING)]))


@settings(derandomize=True, max_examples=150, deadline=None)
@given(st.lists(any_record, min_size=1, max_size=5), st.booleans())
def test_no_majority_is_blamed_and_the_workers_order_does_not_matter(records, is_over):
    forward, backward = compare(records, is_over), compare(records[::-1], is_over)

    culprits = set(forward.culprits) if forward else set()
    assert 2 * len(culprits) <= len(records)
    assert (forward and forward.reason) == (backward and backward.reason)
    assert culprits == {len(records) - 1 - rank for rank in (backward.culprits if backward else ())}
