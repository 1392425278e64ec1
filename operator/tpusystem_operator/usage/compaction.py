"""Keeps a usage record small by dropping detail, the oldest first. The hours always add up the same."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from tpusystem.api.usage_record import MERGED, Account, Span, UsageEntry, UsageRecord

LARGEST_BYTES = 1 << 20
"""The limit for the record's JSON. gzip shrinks that to a third or less."""
# With room to grow, it need not be compacted again at the next write.
_TARGET_SHARE = 0.75

_Step = Callable[[Sequence[UsageEntry]], Sequence[UsageEntry]]


def compacted(record: UsageRecord, limit: int = LARGEST_BYTES) -> UsageRecord:
    if len(record.to_json()) <= limit:
        return record
    for step in _steps(record.until):
        record = record.model_copy(update={"entries": tuple(step(record.entries))})
        if len(record.to_json()) <= limit * _TARGET_SHARE:
            break
    return record


def _steps(now: float) -> Iterator[_Step]:
    for parts in (256, 64, 16):
        yield partial(_with_longer_spans, now=now, parts=parts)
    for most_values in (1024, 256, 64, 16, 0):
        for share in (0.5, 1):
            yield partial(_with_fewer_names, now=now, most_values=most_values, share=share)
    for share in (0.5, 1):
        yield partial(_without_owners, now=now, share=share)


def _with_longer_spans(entries: Sequence[UsageEntry], now: float, parts: int) -> list[UsageEntry]:
    return [UsageEntry(account=entry.account, spans=_joined(entry.spans, now, parts)) for entry in entries]


def _joined(spans: Sequence[Span], now: float, parts: int) -> tuple[Span, ...]:
    """A joined span is at most 1/`parts` of its age long, which bounds the error of `--since`."""
    kept: list[Span] = []
    for span in sorted(spans):
        if kept and (span.end <= kept[-1].end or span.end - kept[-1].start <= (now - span.end) / parts):
            kept[-1] = kept[-1].joined(span)
        else:
            kept.append(span)
    return tuple(kept)


def _with_fewer_names(
    entries: Sequence[UsageEntry], now: float, most_values: int, share: float
) -> list[UsageEntry]:
    """Drops labels with many values, such as a sweep's, and the systems' names if there are many."""
    values = defaultdict(set)
    for entry in entries:
        for label, value in entry.account.labels.items():
            values[label].add(value)
    has_many_systems = len({entry.account.system for entry in entries}) > most_values

    def shortened(account: Account) -> Account:
        labels = {
            label: value for label, value in account.labels.items() if len(values[label]) <= most_values
        }
        system = MERGED if has_many_systems else account.system
        merged = account.merged or labels != account.labels
        return account.model_copy(update={"labels": labels, "system": system, "merged": merged})

    return _with_the_oldest(shortened, entries, now, share)


def _without_owners(entries: Sequence[UsageEntry], now: float, share: float) -> list[UsageEntry]:
    def shortened(account: Account) -> Account:
        return account.model_copy(update={"owner": account.owner and MERGED})

    return _with_the_oldest(shortened, entries, now, share)


def _with_the_oldest(
    shortened: Callable[[Account], Account], entries: Sequence[UsageEntry], now: float, share: float
) -> list[UsageEntry]:
    by_age = sorted(entries, key=lambda entry: max(span.end for span in entry.spans))
    merged: dict[tuple[object, ...], tuple[Account, list[Span]]] = {}
    for at, entry in enumerate(by_age):
        account = shortened(entry.account) if at < share * len(by_age) else entry.account
        merged.setdefault(account.key, (account, []))[1].extend(entry.spans)
    return [UsageEntry(account=account, spans=_joined(spans, now, 16)) for account, spans in merged.values()]
