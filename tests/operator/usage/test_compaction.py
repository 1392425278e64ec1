"""A record stays small for ever, and keeps every hour."""

import random
from collections import Counter

import pytest

from tpusystem.api.usage_record import (
    Account,
    Span,
    UsageEntry,
    UsageRecord,
    UsageSource,
    binary_data,
    read_record,
)
from tpusystem.client.diagnostics.usage import add_up
from tpusystem_operator.usage.compaction import compacted

DAY = 86_400
LIMIT = 30_000


def with_a_run(record, at, owner="x", system="a", **labels):
    account = Account(source=UsageSource.RUN, system=system, accelerator="v5e", owner=owner, labels=labels)
    entries = {entry.account.key: entry for entry in record.entries}
    spans = entries[account.key].spans if account.key in entries else ()
    entries[account.key] = UsageEntry(account=account, spans=(*spans, Span(at, at + 450, 2700, 900)))
    return UsageRecord(until=at + 450, entries=tuple(entries.values()))


def totals(record, by, since=None):
    return {row.name: row.total for row in add_up(record, [], [], by, since, record.until).rows}


def test_years_of_sweeps_on_new_systems_keep_owners_projects_and_recent_detail():
    record, chance, truth = UsageRecord(), random.Random(0), Counter()
    for day in range(1000):
        names = {"owner": f"owner-{chance.randrange(3)}", "project": f"project-{chance.randrange(2)}"}
        truth.update(names.values())
        record = compacted(
            with_a_run(record, day * DAY, system=f"once-{day}", sweep=str(day), **names), LIMIT
        )
        assert len(record.to_json()) <= LIMIT

    assert totals(record, "owner") | totals(record, "project") == pytest.approx(truth)
    assert sum(totals(record, "sweep").values()) == sum(totals(record, "system").values()) == 1000
    assert totals(record, "sweep")["(merged)"] > 500
    assert totals(record, "sweep", since=998 * DAY) == {"998": 1, "999": 1}
    for days in (7, 30, 365):
        assert sum(totals(record, "owner", (1000 - days) * DAY).values()) == pytest.approx(days, rel=1 / 16)


def test_even_endless_owners_and_label_names_fit():
    record = UsageRecord()
    for number in range(500):
        record = compacted(with_a_run(record, number * 450, str(number), **{f"l{number}": "v"}), LIMIT)
        assert len(record.to_json()) <= LIMIT

    assert sum(totals(record, "owner").values()) == pytest.approx(500)


def test_what_this_release_stores_is_read_for_good():
    stored = (
        b'{"until":450.0,"entries":[{"account":{"source":"Run","system":"a","accelerator":"v5e","owner":"x",'
        b'"labels":{"project":"p"}},"spans":[[0.0,450.0,2700.0,900.0,0.0,0.0]]}]}'
    )
    record = UsageRecord.model_validate_json(stored)

    assert (
        record
        == with_a_run(UsageRecord(), 0, project="p")
        == read_record({"binaryData": binary_data(record)})
    )
