"""Finds out which launches have finished. Dispatch is asynchronous, so their outputs are polled."""

import weakref
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tpusystem.model.records import MOST_RECENT_LAUNCHES

_SMALL_BYTES = 1 << 16
_MOST_CANDIDATES = 64


class OutputProbe:
    """Picks the output of a computation that is polled: the smallest that the next step does not use up."""

    def __init__(self) -> None:
        self.index: int | None = None
        self._is_small = False
        self._candidates: list[tuple[int, Any]] = []

    def choose(self, outputs: Sequence[Any], sizes: Mapping[int, int]) -> Any:
        """As `of`, for the first launch. `sizes` has the bytes of those outputs that are arrays, by index."""
        smallest = sorted(sizes, key=sizes.__getitem__)[:_MOST_CANDIDATES]
        if smallest:
            self.index, self._is_small = smallest[0], sizes[smallest[0]] <= _SMALL_BYTES
        held = self.of(outputs)
        if len(small := [index for index in smallest if sizes[index] <= _SMALL_BYTES]) > 1:
            self._candidates = [(index, outputs[index]) for index in small]
        return held

    def of(self, outputs: Sequence[Any]) -> Any:
        """What to keep of a launch. A large output must be freed when the program lets go of it."""
        if self._candidates:
            # By the second launch, the program has donated what it donates.
            kept = (index for index, output in self._candidates if not output.is_deleted())
            self.index, self._candidates = next(kept, self.index), []
        if self.index is None or self.index >= len(outputs):
            return None
        return outputs[self.index] if self._is_small else weakref.ref(outputs[self.index])


@dataclass(frozen=True)
class Call:
    """Stands in for the output of a launch that is still inside JAX, or has raised."""

    error: str | None

    def is_deleted(self) -> bool:
        return False

    def is_ready(self) -> bool:
        return self.error is not None

    def block_until_ready(self) -> None:
        raise RuntimeError(self.error)


def output_of(held: Any) -> Any:
    """None if it can no longer be polled."""
    output = held() if isinstance(held, weakref.ref) else held
    return None if output is None or output.is_deleted() else output


class Backlog:
    """The launches that are not known to have finished. Devices take them in order.

    The program's threads add to `launches`, and one thread at a time polls.
    """

    def __init__(self) -> None:
        self.launches: deque[tuple[int, Any]] = deque(maxlen=MOST_RECENT_LAUNCHES)
        """Each as its number, and what `Probe.of` gave."""
        self.finished = 0
        """The latest that is known to have."""
        self.pending = 0
        """The oldest that was unfinished at the last poll, or 0."""

    def poll(self) -> None:
        self.pending = 0
        for _ in range(len(self.launches)):
            launch, held = self.launches[0]
            if (output := output_of(held)) is not None:
                if not output.is_ready():
                    self.pending = launch
                    return
                self.finished = launch
            self.launches.popleft()
