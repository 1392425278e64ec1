"""Tells a use of memory or disk that creeps towards its limit from one that swings, jumps or levels off."""

from collections import deque
from collections.abc import Sequence
from itertools import pairwise

from tpusystem.model.observations import Growth

_RECENT_READINGS = 256
_MOST_THINNED = 256
_PARTS = 6
_SHORTEST_SECONDS = 20
# Until a limit is near, a leak looks like a cache that is still filling.
_FULLNESS = 0.75
_SMALLEST_RISE = 0.05
_LONGEST_FORECAST = 2
"""As a multiple of the time for which it has grown."""

_Reading = tuple[float, int]


class Trend:
    def __init__(self) -> None:
        self._recent: deque[_Reading] = deque(maxlen=_RECENT_READINGS)
        self._thinned: list[_Reading] = []
        self._spacing = 1.0
        self._growth: Growth | None = None
        self._holds_until = 0.0

    def add(self, now: float, used: int, limit: int) -> Growth | None:
        """A growth stays until the limit should long have been met, so that it does not flicker."""
        self._recent.append((now, used))
        self._thin(now, used)
        if limit and used >= _FULLNESS * limit and (found := self._find(now, used, limit)):
            self._growth, self._holds_until = found, now + max(found.seconds_left, _SHORTEST_SECONDS)
        elif now > self._holds_until:
            self._growth = None
        return self._growth

    def _thin(self, now: float, used: int) -> None:
        """Only the lowest reading of each period is kept, as a leak raises the floor."""
        if self._thinned and now < self._thinned[-1][0] + self._spacing:
            self._thinned[-1] = self._thinned[-1][0], min(self._thinned[-1][1], used)
        else:
            self._thinned.append((now, used))
        if len(self._thinned) >= _MOST_THINNED:
            pairs = zip(self._thinned[::2], self._thinned[1::2], strict=False)
            self._thinned = [(time, min(first, second)) for (time, first), (_, second) in pairs]
            self._spacing *= 2

    def _find(self, now: float, used: int, limit: int) -> Growth | None:
        seconds = now - self._thinned[0][0]
        while seconds >= _SHORTEST_SECONDS:
            readings = self._recent if self._recent[0][0] <= now - seconds else self._thinned
            floors = _floors(list(readings), now - seconds, seconds / _PARTS)
            rises = [later - earlier for earlier, later in pairwise(floors)]
            # Every part must have its share of the rise. A jump is all in one.
            if rises and sum(rises) >= _SMALLEST_RISE * limit and min(rises) >= sum(rises) / len(rises) / 2:
                growth = Growth(used, limit, round(rises[-1] / (seconds / _PARTS), 1), round(seconds))
                if growth.seconds_left <= _LONGEST_FORECAST * seconds and _reaches(rises, limit - used):
                    return growth
            seconds /= 1.25
        return None


def _reaches(rises: Sequence[int], room: int) -> bool:
    """A cache fills ever more slowly. This takes the slowing to go on as it has."""
    factor: float = (sum(rises[-2:]) / sum(rises[:2])) ** (1 / (len(rises) - 2))
    return factor >= 1 or rises[-1] * factor / (1 - factor) >= room


def _floors(readings: Sequence[_Reading], start: float, seconds: float) -> list[int]:
    """The lowest reading of each part, or nothing if a part has none."""
    parts: list[list[int]] = [[] for _ in range(_PARTS)]
    for time, used in readings:
        if time >= start:
            parts[min(int((time - start) / seconds), _PARTS - 1)].append(used)
    return list(map(min, parts)) if all(parts) else []
