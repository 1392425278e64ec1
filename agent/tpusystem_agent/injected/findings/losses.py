"""Finds the very launch at which a function's loss stopped being finite, without holding up any."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from tpusystem_agent.injected.findings.checksums import Shards
from tpusystem_agent.ipc import events

_MOST_LAUNCHES = 512
# A trainer may skip a step whose loss overflows, and go on.
_IN_A_ROW = 3


@dataclass
class _History:
    finite_launch: int = 0
    first: tuple[int, int] | None = None
    """The launch and the call that began the latest row of losses that are not finite."""
    count: int = 0
    has_nan: bool = False


class Losses:
    def __init__(self, function: str, shards_of: Callable[[Any], Shards]) -> None:
        self.launches: deque[tuple[tuple[int, int], Sequence[tuple[str, Any]]]] = deque(maxlen=_MOST_LAUNCHES)
        """Each as its number and the call's, with its losses by name. The program's threads add to it."""
        self._function = function
        self._shards_of = shards_of
        self._histories: dict[str, _History] = {}

    def check(self, is_last: bool) -> None:
        """Mostly this reads one number. The newest launch waits, as the next may yet donate its outputs."""
        ready = []
        while len(self.launches) > (not is_last) and _are_ready(self.launches[0][1]):
            ready.append(self.launches.popleft())
        for name in dict.fromkeys(name for _, losses in ready for name, _ in losses):
            history = self._histories.setdefault(name, _History())
            self._look_back(history, [(at, loss) for at, some in ready for one, loss in some if one == name])
        for name, history in self._histories.items():
            # A number that is infinite from the start is a placeholder, such as the best loss so far.
            if history.count >= (1 if is_last else _IN_A_ROW) and (history.has_nan or history.finite_launch):
                launches = history.finite_launch, *(history.first or (0, 0))
                event = events.NotFiniteSeen(self._function, name, history.has_nan, *launches)
                events.send_once(event, key="loss")

    def _look_back(self, history: _History, losses: Sequence[tuple[tuple[int, int], Any]]) -> None:
        first, count, has_nan = None, 0, False
        for moment, loss in reversed(losses):
            if (values := self._read(loss)) is None:
                continue
            if np.isfinite(values).all():
                vars(history).update(vars(_History(moment[0])))
                break
            first, count, has_nan = moment, count + 1, has_nan or bool(np.isnan(values).any())
            if not (history.finite_launch or has_nan) and history.count >= _IN_A_ROW:
                break
        history.first = history.first or first
        history.count += count
        history.has_nan |= has_nan

    def _read(self, loss: Any) -> Any:
        """None if it was donated, or if its launch failed, which the program hears of by itself."""
        try:
            shards = list(self._shards_of(loss).values())
            return np.stack([np.asarray(one) for one in (shards[:1] if loss.is_fully_replicated else shards)])
        except RuntimeError:
            return None


def _are_ready(losses: Sequence[tuple[str, Any]]) -> bool:
    return all(loss.is_deleted() or loss.is_ready() for _, loss in losses)
