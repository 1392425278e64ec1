"""History does not change: whatever is deleted, and whenever the operator dies."""

import base64
import gzip
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.operator.simulation.records import one_odd, report_records, still, training, waiting
from tests.operator.simulation.world import TEAM, World, team
from tests.operator.usage.reading import HOUR, delete, hours, record_of, save, usage_of
from tpusystem.api.common import rfc3339
from tpusystem.api.usage_record import (
    CONFIG_MAP,
    KEY,
    REFRESH_SECONDS,
    UnreadableRecord,
    binary_data,
    read_record,
)


def after_a_run(**spec):
    world = (
        team("a").after(HOUR).submit("train", "a", owner="x", metadata={"labels": {"project": "p"}}, **spec)
    )
    return world.after(2 * HOUR).exit_programs().settle()


AFTER_A_RUN = {"x": (2, 0, 0), "(no run)": (0, 0, 1)}


def test_every_grouping_and_span_outlasts_the_runs_and_systems():
    def views():
        return [
            hours(world, by, last) for by in ("owner", "system", "team", "project") for last in (None, HOUR)
        ]

    world = after_a_run()
    before = views()

    save(delete(delete(world, "tpuruns", "train"), "tpusystems", "a"))

    assert views() == before
    assert hours(save(world.restart_operator().after(HOUR))) == AFTER_A_RUN


def test_lost_hours_stay_lost():
    world = save(training(owner="x").after(HOUR))
    report_records(world, one_odd(still(seconds=HOUR / 2), waiting(seconds=HOUR / 2)))
    world.cancel("train").settle()

    assert hours(save(delete(world, "tpuruns", "train")))["x"] == (1, 1, 0)


@pytest.mark.parametrize("loses_last_answer", [False, True])
@pytest.mark.parametrize("writes", range(1, 7))
def test_a_ttl_deletes_nothing_that_is_not_saved_wherever_the_operator_dies(writes, loses_last_answer):
    world = team("a").submit("train", "a", owner="x", ttlSecondsAfterFinished=0).after(HOUR)
    world.exit_programs().api.loses_last_answer = loses_last_answer

    for _ in range(20):
        world.run_processes()
        world.exchange()
        world.operate(crash_after=writes)
        assert hours(world) == {"x": (1, 0, 0)}
    world.api.loses_last_answer = False

    assert not world.settle().runs
    assert hours(world.restart_operator()) == {"x": (1, 0, 0)}


def test_a_system_for_one_run_is_saved_before_the_operator_deletes_it():
    world = World().add_pool("pool", topology="2x4").submit("train", "once", owner="x")
    owner = {"kind": "TPURun", "name": "train", "uid": world.runs["train"].metadata.uid}
    world.apply("once", metadata={"ownerReferences": [owner]}, topology="2x4", idleShutdownSeconds=0).after(
        HOUR
    )

    assert not world.exit_programs().after(60).systems
    delete(world.restart_operator(), "tpuruns", "train")
    assert hours(world.restart_operator())["x"] == (1, 0, 0)
    assert record_of(world).entries[-1].account.system == "once"


@pytest.mark.parametrize("is_away", [False, True])
def test_a_run_that_is_deleted_in_mid_attempt_is_its_owners_until_it_stops(is_away):
    world = save(team("a").submit("train", "a", owner="x").settle()).after(HOUR)

    delete(world, "tpuruns", "train")
    (world.away(HOUR) if is_away else world).settle()

    assert hours(save(save(world).after(HOUR))) == {"x": (1 + is_away, 0, 0), "(no run)": (0, 0, 1)}


def test_what_is_deleted_while_the_operator_is_away_counts_until_the_last_save():
    world = save(after_a_run()).after(HOUR)
    assert record_of(save(world)).until == world.now, "it is refreshed although nothing has changed"

    delete(delete(world, "tpuruns", "train"), "tpusystems", "a").away(10 * HOUR)

    assert hours(save(world)) == {"x": (2, 0, 0), "(no run)": (0, 0, 2)}


def test_so_does_the_run_that_was_on_it():
    world = save(save(team("a").submit("train", "a", owner="x").settle()).after(HOUR))

    delete(world, "tpusystems", "a").away(10 * HOUR)

    assert hours(world) == hours(save(world)) == hours(save(world.after(HOUR))) == {"x": (1, 0, 0)}


def test_a_system_that_is_being_deleted_counts_until_then():
    world = save(after_a_run())
    world.api.change(
        "tpusystems", world.raw("tpusystems", "a"), metadata={"deletionTimestamp": rfc3339(world.now)}
    )

    for _ in range(2):
        assert hours(save(world.after(HOUR))) == AFTER_A_RUN


def test_what_an_earlier_release_left_in_status_is_taken_in_once():
    world = after_a_run().submit("gone", "a", owner="y").after(HOUR).exit_programs().settle()
    delete(world, "tpuruns", "gone").restart_operator()
    expected = AFTER_A_RUN | {"(deleted runs)": (1, 0, 0)}

    assert world.raw("configmaps", CONFIG_MAP) is None
    assert hours(world) == hours(save(world)) == hours(save(world.restart_operator())) == expected
    assert hours(save(delete(delete(world, "tpuruns", "train"), "tpusystems", "a"))) == expected


def test_what_comes_back_from_a_backup_is_not_counted_again():
    world = save(after_a_run())
    backup = [("tpuruns", world.raw("tpuruns", "train")), ("tpusystems", world.raw("tpusystems", "a"))]
    save(delete(delete(world, "tpuruns", "train"), "tpusystems", "a"))

    for plural, raw in backup:
        world.api.store(plural, raw | {"metadata": raw["metadata"] | {"uid": f"new-{plural}"}})

    assert hours(world) == hours(save(world)) == AFTER_A_RUN


def test_nor_is_the_time_since_a_status_that_is_put_back():
    world = team("a").after(HOUR)
    old = world.raw("tpusystems", "a")["status"]
    save(world.submit("train", "a", owner="x").after(2 * HOUR).exit_programs().settle())

    assert hours(save(world.restore_status(old, "a"))) == AFTER_A_RUN


def test_an_unchanged_namespace_is_written_only_while_it_holds_chips():
    world = save(team("a"))
    writes = world.writes
    assert save(world.after(REFRESH_SECONDS - 1)).writes == writes
    assert save(world.after(1)).writes == writes + 1

    writes = save(world.apply("a", state="Shutdown").after(60)).writes
    assert save(world.after(2 * REFRESH_SECONDS)).writes == writes


def test_a_refused_record_holds_no_deletion_up_and_is_saved_later():
    world = team("a").submit("train", "a", owner="x", ttlSecondsAfterFinished=0).after(HOUR)
    allow = world.refuse("POST", "configmaps")

    assert not save(world.exit_programs().settle()).runs
    allow()
    assert hours(save(world.after(HOUR))) == {"x": (1, 0, 0), "(no run)": (0, 0, 1)}


@pytest.mark.parametrize(
    "content",
    [b"", b"text", gzip.compress(b"[]"), gzip.compress(b"{}")[:-9], gzip.compress(bytes(9 << 20))],
    ids=len,
)
def test_a_record_that_cannot_be_read_is_named_and_left_as_it_is(content):
    world = after_a_run()
    metadata, data = {"name": CONFIG_MAP, "namespace": "default"}, {KEY: base64.b64encode(content).decode()}
    stored = world.api.store("configmaps", {"metadata": metadata, "binaryData": data})

    assert save(world).raw("configmaps", CONFIG_MAP) is stored
    with pytest.raises(UnreadableRecord, match=CONFIG_MAP):
        read_record(stored)


def test_a_record_that_makes_no_sense_stops_neither_the_operator_nor_a_deletion():
    world = save(team("a").submit("train", "a", owner="x", ttlSecondsAfterFinished=0).settle())
    [attempt] = (record := record_of(world)).open_attempts
    odd = attempt.model_copy(
        update={"run_uid": "other", "attempt": attempt.attempt.model_copy(update={"chips": 10**400})}
    )
    data = binary_data(record.model_copy(update={"open_attempts": (odd,)}))
    stored = world.api.change("configmaps", world.raw("configmaps", CONFIG_MAP), binaryData=data)

    assert not save(world.after(HOUR).exit_programs().settle()).runs
    assert world.raw("configmaps", CONFIG_MAP) is stored


STEPS = [
    "submit",
    "submit",
    "finish",
    "wait",
    "wait",
    "save",
    "delete run",
    "replace system",
    "crash",
    "lose",
]


@settings(max_examples=30)
@given(st.lists(st.tuples(st.sampled_from(STEPS), st.integers(0, 5)), min_size=10, max_size=25))
def test_in_any_history_each_owner_has_the_hours_that_their_runs_held(steps):
    world, held, owners = team("a", "b"), Counter(), {}
    for number, (step, choice) in enumerate(steps):
        name = "ab"[choice % 2]
        if step == "submit":
            owners[run := f"run-{number}"] = f"owner-{choice % 3}"
            world.submit(run, TEAM, owner=owners[run], ttlSecondsAfterFinished=[0, 100, 10**6][choice // 2])
        elif step == "finish":
            world.exit_programs(choice // 5)
        elif step == "wait":
            for status in map(world.status, "ab"):
                held[owners[status.active_run.name] if status.active_run else "(no run)"] += (
                    status.chip_time.chips * 20 * choice / 3600
                )
            world.now += 20 * choice
        elif step == "delete run":
            save(delete(world, "tpuruns", *list(world.runs)[choice : choice + 1]))
        elif step == "replace system":
            save(delete(world, "tpusystems", name)).settle()
            world.apply(name, metadata={"labels": TEAM}, topology="2x4", nodePools=[f"pool-{name}"])
        elif step == "crash":
            world.restart_operator()
        else:
            world.api.writes_left, world.api.loses_last_answer = (
                (1, True) if step == "lose" else (None, False)
            )
            save(world)
            world.api.writes_left = None
        world.settle()

        assert {row.name: row.total for row in usage_of(world).rows} == pytest.approx(+held)
