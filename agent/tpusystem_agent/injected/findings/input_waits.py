"""Measures how much of the time the devices wait for this host between steps, and where the host is then."""

import functools
import re
from collections import Counter, deque
from dataclasses import dataclass, field
from types import FrameType

from tpusystem.model.observations import MOST_PLACES, InputWait
from tpusystem_agent.failures import stack_text
from tpusystem_agent.injected.findings import layouts
from tpusystem_agent.injected.recorder import thread_dump

_PAUSE = re.compile(
    r"/orbax/|/tpusystem/program/checkpointing/"
    r"|in _*(maybe_|run_|do_)?(save|dump|export|eval|validat|checkpoint)\w*$|in \w+_(checkpoint|ckpt)$",
    re.MULTILINE,
)
_WINDOW_SECONDS = 120
_MOST_WAITS = 2048
_RECENT_SAMPLES = 300
_FEWEST_WAITS = 5
_RARE_WAITS = 3
"""So many of the longest are cut down to the next one's length. They are pauses, and no habit."""
_MOST_LAUNCHES_BETWEEN_WAITS = 40
# Below this it is Python's own time to launch a step, which only toy models notice.
_SHORTEST_SECONDS_A_LAUNCH = 0.01
_SMALLEST_SHARE, _SHORTEST_SECONDS = 0.3, 15
_SMALLEST_SHARE_AT_THE_END, _SHORTEST_SECONDS_AT_THE_END = 0.5, 1


@dataclass
class _Wait:
    launch: int
    began: float
    seconds: float = 0
    counted: float = 0
    places: dict[str, float] = field(default_factory=dict)


class InputWaits:
    """Its clock stands while the program compiles, saves, evaluates or waits for its peers."""

    def __init__(self) -> None:
        self._clock = self._total = 0.0
        self._launch = 0
        self._waits: deque[_Wait] = deque(maxlen=_MOST_WAITS)
        self._recent: deque[tuple[str, str]] = deque(maxlen=_RECENT_SAMPLES)

    def note(self, launch: int, seconds: float, frame: FrameType, is_idle: bool | None) -> None:
        """`frame` is where the thread that launches is. `is_idle` is None if the devices cannot be asked."""
        if (place := _place_in(thread_dump.of_frame(frame))) is None:
            return
        # One line may both read a batch and wait for a result, which differ in their innermost frames.
        self._recent.append((place, frame.f_code.co_filename.rpartition("/")[2]))
        if is_idle:
            if not self._waits or self._waits[-1].launch != launch:
                self._waits.append(_Wait(launch, self._clock))
            wait = self._waits[-1]
            wait.seconds += seconds
            wait.places[place] = wait.places.get(place, 0) + seconds
        if is_idle is not None:
            self._launch, self._clock = launch, self._clock + seconds

    def places(self) -> dict[str, float]:
        counts = Counter(self._recent.copy())
        return {
            layouts.digest(one): round(n / counts.total(), 2) for one, n in counts.most_common(MOST_PLACES)
        }

    def judge(self, is_last: bool) -> InputWait | None:
        """None unless the devices wait for much of the time, and again and again."""
        while len(self._waits) > 2 * _FEWEST_WAITS and self._waits[0].began < self._clock - _WINDOW_SECONDS:
            self._waits.popleft()
        if len(waits := list(self._waits.copy())) < _FEWEST_WAITS:
            return None
        longest = sorted(wait.seconds for wait in waits)[-_RARE_WAITS - 1]
        waited = sum(min(wait.seconds, longest) for wait in waits)
        span = self._clock - waits[0].began - (sum(wait.seconds for wait in waits) - waited)
        launches = max(self._launch - waits[0].launch, 1)
        is_much = waited >= _SMALLEST_SHARE * span and span >= _SHORTEST_SECONDS
        is_much |= (
            is_last and waited >= _SMALLEST_SHARE_AT_THE_END * span and span >= _SHORTEST_SECONDS_AT_THE_END
        )
        is_habit = launches <= _MOST_LAUNCHES_BETWEEN_WAITS * len(waits)
        if not (is_much and is_habit and waited >= _SHORTEST_SECONDS_A_LAUNCH * launches):
            return None
        places: Counter[str] = Counter()
        for wait in waits:
            seconds = max(min(wait.seconds, longest), wait.counted)
            self._total, wait.counted = self._total + seconds - wait.counted, seconds
            for place, there in wait.places.copy().items():
                places[place] += round(1000 * there * seconds / wait.seconds)
        [(place, milliseconds)] = places.most_common(1)
        share = round(min(waited / span, 1), 2)
        return InputWait(share, round(self._total, 1), place, round(milliseconds / max(places.total(), 1), 2))


@functools.lru_cache(maxsize=64)
def _place_in(stack: str) -> str | None:
    """None in a pause."""
    return None if _PAUSE.search(stack) else stack_text.place(stack) or ""
