import pytest
from hypothesis import given
from hypothesis import strategies as st

from tpusystem.program.checkpointing.pace import Pace, Timing
from tpusystem.program.checkpointing.peers import _rounds


def simulate(pace, step, to_memory, to_storage, seconds=40_000):
    """Returns the share of the time that saves took, and the mean seconds between two of each kind."""
    now, blocked, calls, cost, stored_at, meetings, stores = 0, 0, 1, 0, 0, 0, 0
    while now < seconds:
        now += calls * step
        timings = [Timing(step, cost, now - stored_at, to_storage * bool(stores))]
        cost = spent = to_memory
        if pace.is_storage_due(timings) or not stores:
            stored_at, spent, stores = now, spent + to_storage, stores + 1
        now, blocked, meetings = now + spent, blocked + spent, meetings + 1
        calls = pace.calls_until_the_next_meeting(timings, calls)
    return blocked / now, now / meetings, now / stores


@pytest.mark.parametrize(("step", "to_memory", "to_storage"), [(0.01, 0.02, 0.3), (2, 1.5, 6), (30, 0.1, 1)])
def test_saves_come_as_often_as_fits_in_3_percent(step, to_memory, to_storage):
    share, memory_seconds, storage_seconds = simulate(Pace(True, None), step, to_memory, to_storage)

    assert share <= 0.0205
    assert memory_seconds <= 1.05 * max(100 * to_memory, step) + step
    assert 290 <= storage_seconds <= max(300, 100 * to_storage) + 2 * memory_seconds


def test_without_a_local_folder_storage_gets_the_whole_share():
    share, _, storage_seconds = simulate(Pace(False, None), 0.5, 0.005, 5)

    assert (0.025 < share <= 0.0305, storage_seconds < 200) == (True, True)


@given(st.lists(st.tuples(st.sampled_from("abc"), st.sets(st.sampled_from("abc"))), min_size=1, max_size=20))
def test_every_host_is_served_once_and_only_by_a_host_that_has_its_shards(hosts):
    offers = [offer for _, offer in hosts]
    needs = [need if any(need in one for one in offers) else None for need, _ in hosts]
    offers = [offer | ({None} if need is None else set()) for need, offer in zip(needs, offers, strict=True)]
    has = [set(offer) for offer in offers]

    for senders in _rounds(offers, needs):
        assert len({sender for sender, _ in senders.values()}) == len(senders)
        for receiver, (sender, origin) in senders.items():
            assert needs[receiver] in has[sender] & offers[origin] and needs[receiver] not in has[receiver]
        for receiver in senders:
            has[receiver].add(needs[receiver])

    assert all(need in own for need, own in zip(needs, has, strict=True))
