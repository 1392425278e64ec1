"""The last lines of a run's output, and then all that follows them."""

from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterable
from contextlib import closing

from tpusystem.api.run import TPURun
from tpusystem.client.logs.following import Event
from tpusystem.client.logs.log_lines import Gap, OutputLine
from tpusystem.client.logs.stored_log import Bookmarks

Reading = Callable[[Bookmarks, bool], Generator[Event, None, None]]
"""Reads from the bookmarks, with or without following."""


def tail_of(read: Reading, count: int, follow: bool) -> Generator[Event, None, None]:
    """`count` is for each worker. A pod that stores the log sends little more than that."""
    bookmarks, seen, gaps = Bookmarks(tail=count), Counter[tuple[int, str | None]](), list[Gap]()
    last: dict[str | None, deque[OutputLine]] = defaultdict(lambda: deque(maxlen=count))
    statuses = []
    with closing(read(bookmarks, False)) as events:
        for event in events:
            if isinstance(event, TPURun):
                statuses.append(event)
            elif isinstance(event, Gap):
                gaps.append(event)
            else:
                # What is missing before these lines no longer matters once enough of them have come.
                last[event[0].worker].extend(event)
                seen[event[0].attempt, event[0].worker] += len(event)
                gaps = (
                    [gap for gap in gaps if not gap.is_within]
                    if len(last[event[0].worker]) == count
                    else gaps
                )
    yield from (list(lines) for lines in last.values() if lines)
    yield from gaps
    if not follow or statuses[-1].status.finished:
        yield statuses[-1]
        return
    again = {key: number for key, number in seen.items() if key not in bookmarks.offsets}
    with closing(read(Bookmarks(offsets=bookmarks.offsets, ended=bookmarks.ended), True)) as events:
        yield from _without_the_first(again, events)


def _without_the_first(counts: dict[tuple[int, str | None], int], events: Iterable[Event]) -> Iterable[Event]:
    """A container's log has no offsets, so it is read from its start again."""
    for event in events:
        if isinstance(event, list) and (count := counts.get(key := (event[0].attempt, event[0].worker))):
            counts[key] = max(count - len(event), 0)
            yield from filter(None, [event[count:]])
        else:
            yield event
