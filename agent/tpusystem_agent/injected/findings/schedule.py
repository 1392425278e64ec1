"""Picks the calls of a function that are sampled.

A host takes the calls whose number a large enough power of two divides. Hosts that choose different powers
still have the calls of the largest in common, so they need not agree on anything.
"""

from tpusystem.model.observations import EARLY_CALLS

USUAL_SECONDS = 30
_SHARE_OF_THE_AGE = 1 / 8
_SHARE_OF_THE_TIME = 1 / 500


class Schedule:
    def __init__(self, now: float) -> None:
        self.calls = 0
        self._began = self._sampled_at = now
        self._sampled_call = 0
        self._seconds = self._cost_seconds = 0.0

    def count_call(self, now: float) -> bool:
        """Returns whether the call is to be sampled. Every step pays for this."""
        self.calls = call = self.calls + 1
        pace = (now - self._sampled_at) / (call - self._sampled_call)
        if call > EARLY_CALLS and (call & -call) * pace < self._seconds:
            return False
        self._sampled_at, self._sampled_call = now, call
        self._space_out()
        return True

    def note_cost(self, seconds: float) -> None:
        """What the latest sample has taken so far, on the host and on the devices."""
        self._cost_seconds = seconds
        self._space_out()

    @property
    def is_sampled(self) -> bool:
        """Whether the latest call was."""
        return self.calls == self._sampled_call

    def _space_out(self) -> None:
        usual = min(_SHARE_OF_THE_AGE * (self._sampled_at - self._began), USUAL_SECONDS)
        self._seconds = max(usual, self._cost_seconds / _SHARE_OF_THE_TIME)
