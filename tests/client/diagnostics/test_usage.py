"""The sums, over what the real operator recorded. Each system has 8 chips, so 450 s are a chip-hour."""

import csv

import pytest

from tests.operator.simulation.records import one_odd, report_records, still, training, waiting
from tests.operator.simulation.slices import lose, system
from tests.operator.simulation.world import TEAM, team
from tests.operator.usage.reading import HOUR, hours, record_of, usage_of
from tpusystem.client.diagnostics.usage import Books, over_time
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.views.usage import describe_period, write_csv


@pytest.fixture(scope="module")
def world():
    world = team("a", "b").label("b", team="b").after(HOUR)
    world.submit("first", TEAM, owner="x", metadata={"labels": {"project": "p"}}).submit("plain", "b")
    world.after(2 * HOUR).exit_programs().submit("second", "a", owner="y")
    return world.after(HOUR)


def test_every_grouping_adds_up_to_the_same_hours(world):
    assert hours(world) == {"(no run)": (0, 0, 3), "x": (2, 0, 0), "(none)": (2, 0, 0), "y": (1, 0, 0)}
    assert hours(world, "system") == {"a": (3, 0, 1), "b": (2, 0, 2)}
    assert hours(world, "team") == {"a": (3, 0, 1), "b": (2, 0, 2)}
    assert hours(world, "project") == {"p": (2, 0, 0), "(none)": (3, 0, 0), "(no run)": (0, 0, 3)}


def test_since_cuts_attempts_exactly_and_says_how_far_the_records_reach(world):
    assert hours(world, last=2 * HOUR)["x"] == (1, 0, 0)
    assert "x" not in hours(world, last=HOUR)
    assert usage_of(world).records_since == world.now - 4 * HOUR
    assert "as far back as the records reach" in describe_period(usage_of(world, last=10**5))


def test_a_price_is_for_a_chip_hour_of_each_accelerator(world):
    for prices in (1.5, {"v5litepod-16": 1.5, "v6e": 9}):
        assert sum(row.cost for row in usage_of(world, prices=prices).rows) == pytest.approx(12)
    with pytest.raises(InvalidSpec, match="no price for v5e"):
        usage_of(world, prices={"v6e": 1})


def test_periods_divide_the_same_hours_and_cost(world):
    books = Books(record_of(world), list(world.runs.values()), list(world.systems.values()))
    edges = [world.now - before * HOUR for before in (4, 3, 2.5, 1)]

    rows = over_time(books, "owner", edges, world.now, 2.0)

    assert [row.running for row in rows["x"]] == pytest.approx([0, 0.5, 1.5, 0], abs=0.01)
    for whole in usage_of(world, prices=2.0).rows:
        assert sum(row.total for row in rows[whole.name]) == pytest.approx(whole.total)
        assert sum(row.cost for row in rows[whole.name]) == pytest.approx(whole.cost)


def test_a_hang_is_its_owners_lost_time():
    world = training(owner="x").after(HOUR)
    report_records(world, one_odd(still(seconds=HOUR / 2), waiting(seconds=HOUR / 2)))

    assert hours(world.cancel("train").settle())["x"] == (1, 1, 0)


@pytest.mark.parametrize(
    "owner", ["=1+1", "+1", "-1", "@SUM(A1)", " =1", "\t=1", 'a,"b"\n=c', "a;=1", "\x1b]0;x\x07"]
)
def test_in_csv_a_name_stays_text(world, owner, capsys):
    usage = usage_of(world)

    write_csv(usage.model_copy(update={"rows": [usage.rows[0].model_copy(update={"name": owner})]}))

    text = capsys.readouterr().out
    assert [len(row) for row in csv.reader(text.splitlines())] == [9, 9]
    for delimiter in ",;":
        cells = (cell for row in csv.reader(text.splitlines(), delimiter=delimiter) for cell in row)
        assert not [
            cell for cell in cells if cell.lstrip().startswith(tuple("=+-@")) or not cell.isprintable()
        ]


def test_spares_have_a_column_of_their_own_and_an_attempt_counts_the_slices_that_it_had():
    world = system("abc", slices=2, spareSlices=1).submit("train", owner="x", minSlices=1).after(HOUR)
    lose(world, "a", "b").after(HOUR)

    rows = {row.name: (round(row.running, 1), round(row.spare, 1)) for row in usage_of(world).rows}
    assert rows == {"x": (3, 0), "(no run)": (0, 1)}
