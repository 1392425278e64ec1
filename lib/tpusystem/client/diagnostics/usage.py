"""Adds up chip-hours from the namespace's usage record, and from what runs and systems have held since."""

import math
import time
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tpusystem.api import usage_record
from tpusystem.api.common import Model, Timestamp
from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.usage_counting import count, spans_of
from tpusystem.api.usage_record import MERGED, Account, Span, UnreadableRecord, UsageRecord, UsageSource
from tpusystem.client.errors import Malformed
from tpusystem.client.kube.kinds import CONFIG_MAPS, RUNS, SYSTEMS
from tpusystem.client.kube.parsing import parse_each
from tpusystem.client.kube.server import Server
from tpusystem.model.catalog import read_accelerator
from tpusystem.model.errors import InvalidSpec, listed, quoted

NO_RUN = "(no run)"
DELETED_RUNS = "(deleted runs)"
NONE = "(none)"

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


def read_usage(
    server: Server, namespace: str, by: str, last: float | None, prices: Prices | None
) -> UsageReport:
    """`last` is in seconds before now."""
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    while True:
        # The record is read first. With runs that were read before it, some time would be counted twice.
        record = _stored_record(server, namespace)
        runs = parse_each(TPURun, server.items(RUNS.path(namespace)))
        systems, now = parse_each(TPUSystem, server.items(SYSTEMS.path(namespace))), time.time()
        if time.monotonic() > deadline or not _awaits_a_deletion(record, systems, now):
            since = None if last is None else max(now - last, 0)
            return add_up(record, runs, systems, by, since, now, prices)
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
    """`by` is `owner`, `system` or a label's name. A run without that label has its system's."""
    whole = count(record, runs, systems, now)
    known = [_Share(entry.account, span) for entry in whole.entries for span in entry.spans]
    known += [_Share(one.account, span) for one in whole.open_attempts for span in spans_of(one, whole.until)]
    all_labels = [share.account.labels for share in known]
    _check_grouping(by, [*all_labels, *(one.metadata.labels for some in (runs, systems) for one in some)])
    recent = (_Share(account, span.after(since or 0)) for account, span in known)
    shares = [share for share in recent if any(share.span.amounts)]
    groups = defaultdict(list)
    for share in shares:
        groups[_name_of(share.account, by)].append(share)
    by_accelerator = None if prices is None else _by_accelerator(prices, shares)
    rows = (_row(name, members, by_accelerator) for name, members in groups.items())
    return UsageReport(
        by=by,
        since=since,
        until=now,
        records_since=min((share.span.start for share in known), default=None),
        saved_until=record.until or None,
        simulated=any(share.account.simulated for share in shares),
        rows=tuple(sorted(rows, key=lambda row: (-row.total, row.name))),
    )


def _check_grouping(by: str, all_labels: Sequence[Mapping[str, str]]) -> None:
    known = {key for some in all_labels for key in some}
    if by not in ("owner", "system") and by.removeprefix("label:") not in known:
        choices = listed(["owner", "system", *sorted(known)], "or", limit=12)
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
