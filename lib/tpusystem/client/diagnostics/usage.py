"""Adds up chip-hours from the namespace's usage record, and from what runs and systems have held since."""

import math
import time
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from tpusystem.api import usage_record
from tpusystem.api.common import Model, Timestamp
from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.usage_counting import count, spans_of
from tpusystem.api.usage_record import (
    MERGED,
    Account,
    OpenAttempt,
    Span,
    UnreadableRecord,
    UsageRecord,
    UsageSource,
)
from tpusystem.client.errors import Malformed
from tpusystem.client.kube.kinds import CONFIG_MAPS, RUNS, SYSTEMS
from tpusystem.client.kube.parsing import parse_each
from tpusystem.client.kube.server import Server
from tpusystem.model.catalog import read_accelerator
from tpusystem.model.errors import InvalidSpec, listed, quoted

NO_RUN = "(no run)"
DELETED_RUNS = "(deleted runs)"
NONE = "(none)"

_GROUPINGS = ("owner", "system", "run", "namespace")
_TIMEOUT_SECONDS = 5
_PAUSE_SECONDS = 0.25

Prices = float | Mapping[str, float]
"""The price of one chip for an hour: one for all accelerators, or one for each."""


class UsageRow(Model):
    name: str
    running: float = 0
    lost: float = 0
    idle: float = 0
    spare: float = 0
    checkpointing: float = 0
    repeated: float = 0
    unknown: float = 0
    total: float = 0
    cost: float | None = None


class UsageReport(Model):
    by: str
    since: Timestamp | None
    """The start of the period that was asked for."""
    until: Timestamp
    records_since: Timestamp | None
    """When the oldest record begins. Nothing is known of the time before."""
    saved_until: Timestamp | None = None
    """Hours up to this time are kept when their runs and systems are deleted."""
    simulated: bool
    """True when CPU devices stood in for any of the chips."""
    rows: tuple[UsageRow, ...]
    """The rows are in chip-hours, with the largest first."""


class _Share(NamedTuple):
    account: Account
    span: Span


class Books(NamedTuple):
    """All that is known of one namespace."""

    record: UsageRecord
    runs: Sequence[TPURun]
    systems: Sequence[TPUSystem]


def read_usage(
    server: Server, namespace: str | None, by: str, last: float | None, prices: Prices | None
) -> UsageReport:
    """`last` is in seconds before now. Without a namespace, it reads all of them."""
    books = {name: read_books(server, name) for name in ([namespace] if namespace else _namespaces(server))}
    now = time.time()
    return _add_up(books, namespace is None, by, None if last is None else max(now - last, 0), now, prices)


def _namespaces(server: Server) -> list[str]:
    """A namespace keeps its record after its last system has gone."""
    records = server.items(
        CONFIG_MAPS.path(), metadata_only=True, fieldSelector=f"metadata.name={usage_record.CONFIG_MAP}"
    )
    others = (one for kind in (SYSTEMS, RUNS) for one in server.items(kind.path(), metadata_only=True))
    return sorted({one["metadata"]["namespace"] for one in (*records, *others)})


def read_books(server: Server, namespace: str) -> Books:
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        # The record is read first. With runs that were read before it, some time would be counted twice.
        record = _stored_record(server, namespace)
        runs = parse_each(TPURun, server.items(RUNS.path(namespace)))
        systems = parse_each(TPUSystem, server.items(SYSTEMS.path(namespace)))
        if time.monotonic() > deadline or not _awaits_a_deletion(record, systems, time.time()):
            return Books(record, runs, systems)
        time.sleep(_PAUSE_SECONDS)


def _stored_record(server: Server, namespace: str) -> UsageRecord:
    try:
        return usage_record.read_record(server.find(CONFIG_MAPS.path(namespace, usage_record.CONFIG_MAP)))
    except UnreadableRecord as error:
        raise Malformed(str(error)) from None


def _awaits_a_deletion(record: UsageRecord, systems: Sequence[TPUSystem], now: float) -> bool:
    """Whether a running operator has yet to save the last minutes of a deleted system."""
    is_at_work = now - record.until < 2 * usage_record.REFRESH_SECONDS
    return is_at_work and not record.readings.keys() <= {system.metadata.uid for system in systems}


def add_up(
    record: UsageRecord,
    runs: Sequence[TPURun],
    systems: Sequence[TPUSystem],
    by: str,
    since: float | None,
    now: float,
    prices: Prices | None = None,
) -> UsageReport:
    """`by` is one of `_GROUPINGS`, or a label's name. A run without that label has its system's."""
    return _add_up({"": Books(record, runs, systems)}, False, by, since, now, prices)


def over_time(
    books: Books, by: str, edges: Sequence[float], now: float, prices: Prices | None
) -> dict[str, list[UsageRow]]:
    """For each owner, system or value of a label, a row for the time from each edge to the next or to now."""
    periods: dict[str, list[list[_Share]]] = defaultdict(lambda: [[] for _ in edges])
    for account, span in _shares_in(books, now):
        for index in range(max(bisect_right(edges, span.start) - 1, 0), bisect_right(edges, span.end)):
            later = span.after(edges[index + 1] if edges[index + 1 :] else math.inf)
            amounts = [
                one - other
                for one, other in zip(span.after(edges[index]).amounts, later.amounts, strict=True)
            ]
            if any(amounts):
                periods[_name_of(account, by)][index].append(_Share(account, Span(*span[:2], *amounts)))
    shares = [share for of_one in periods.values() for some in of_one for share in some]
    by_accelerator = None if prices is None else _by_accelerator(prices, shares)
    return {name: [_row(name, some, by_accelerator) for some in of_one] for name, of_one in periods.items()}


def _add_up(
    books: Mapping[str, Books],
    names_namespaces: bool,
    by: str,
    since: float | None,
    now: float,
    prices: Prices | None,
) -> UsageReport:
    of_each = {namespace: _shares_in(one, now) for namespace, one in books.items()}
    known = [share for some in of_each.values() for share in some]
    metadata = [run.metadata for one in books.values() for run in one.runs]
    metadata += [system.metadata for one in books.values() for system in one.systems]
    _check_grouping(by, [*(share.account.labels for share in known), *(one.labels for one in metadata)])
    groups = defaultdict(list)
    for namespace, some in of_each.items():
        recent = [_Share(account, span.after(since or 0)) for account, span in some]
        named = (
            _by_run(recent, books[namespace].runs, since or 0, now)
            if by == "run"
            else (
                (namespace if by == "namespace" else _name_of(share.account, by), share) for share in recent
            )
        )
        for name, share in named:
            if any(share.span.amounts):
                groups[
                    f"{namespace}/{name}" if names_namespaces and by in ("run", "system") else name
                ].append(share)
    shares = [share for members in groups.values() for share in members]
    by_accelerator = None if prices is None else _by_accelerator(prices, shares)
    rows = (_row(name, members, by_accelerator) for name, members in groups.items())
    return UsageReport(
        by=by,
        since=since,
        until=now,
        records_since=min((share.span.start for share in known), default=None),
        saved_until=min((one.record.until for one in books.values() if one.record.until), default=None),
        simulated=any(share.account.simulated for share in shares),
        rows=tuple(sorted(rows, key=lambda row: (-row.total, row.name))),
    )


def _shares_in(books: Books, now: float) -> list[_Share]:
    whole = count(*books, now)
    closed = [_Share(entry.account, span) for entry in whole.entries for span in entry.spans]
    return closed + [
        _Share(one.account, span) for one in whole.open_attempts for span in spans_of(one, whole.until)
    ]


def _by_run(
    shares: Sequence[_Share], runs: Sequence[TPURun], since: float, now: float
) -> Iterator[tuple[str, _Share]]:
    """The record keeps no run's name. So each run that exists is counted from its own status, and the rest of
    what runs have held goes into one row."""
    rest: dict[str, _Share] = {}

    def add_to_the_rest(account: Account, span: Span, sign: int) -> None:
        signed = Span(span.start, span.end, *(sign * amount for amount in span.amounts))
        before = rest.get(account.accelerator)
        rest[account.accelerator] = _Share(account, before.span.joined(signed) if before else signed)

    for share in shares:
        if share.account.source is UsageSource.NO_RUN:
            yield NO_RUN, share
        else:
            add_to_the_rest(*share, 1)
    for run in runs:
        for attempt in run.status.history or ():
            account = Account(
                source=UsageSource.RUN,
                system=attempt.system,
                accelerator=attempt.accelerator,
                simulated=bool(attempt.simulated),
            )
            for span in spans_of(
                OpenAttempt(run_uid=run.metadata.uid, account=account, attempt=attempt), now
            ):
                add_to_the_rest(account, span.after(since), -1)
                yield run.metadata.name, _Share(account, span.after(since))
    for account, span in rest.values():
        # Less than a chip-second is rounding.
        yield (
            DELETED_RUNS,
            _Share(account, Span(*span[:2], *(amount * (amount >= 1) for amount in span.amounts))),
        )


def _check_grouping(by: str, all_labels: Sequence[Mapping[str, str]]) -> None:
    known = {key for some in all_labels for key in some}
    if by not in _GROUPINGS and by.removeprefix("label:") not in known:
        choices = listed([*_GROUPINGS, *sorted(known)], "or", limit=12)
        raise InvalidSpec(f"No run or system has the label {quoted(by)}. Usage can be by {choices}.")


def _name_of(account: Account, by: str) -> str:
    if by == "system":
        return account.system
    if own := account.owner if by == "owner" else account.labels.get(by.removeprefix("label:")):
        return own
    if by != "owner" and account.merged:
        return MERGED
    return {UsageSource.RUN: NONE, UsageSource.NO_RUN: NO_RUN, UsageSource.UNKNOWN_RUN: DELETED_RUNS}[
        account.source
    ]


def _by_accelerator(prices: Prices, shares: Sequence[_Share]) -> dict[str, float]:
    used = {share.account.accelerator for share in shares}
    if isinstance(prices, Mapping):
        known = {read_accelerator(name).generation.name: price for name, price in prices.items()}
    else:
        known = dict.fromkeys(used, prices)
    if not all(0 <= price < math.inf for price in known.values()):
        raise InvalidSpec("A price must be a number that is not negative.")
    if unpriced := sorted(used - known.keys()):
        raise InvalidSpec(f"There is no price for {listed(unpriced)}. Give one for each, or one for all.")
    return known


def _row(name: str, shares: Sequence[_Share], prices: Mapping[str, float] | None) -> UsageRow:
    hours = {kind: sum(getattr(share.span, kind) for share in shares) / 3600 for kind in Span._fields[2:]}
    cost = None
    if prices is not None:
        cost = sum(sum(one.span.amounts) / 3600 * prices[one.account.accelerator] for one in shares)
    return UsageRow(name=name, total=sum(hours.values()), cost=cost, **hours)
