"""A token bucket for each caller, so that a flood from one caller does not slow the others."""

import time


class RateLimit:
    def __init__(self, per_second: float, burst: int) -> None:
        self.per_second = per_second
        self._interval = 1 / per_second
        self._credit = burst / per_second
        self._paid_until: dict[str, float] = {}

    def is_spent(self, caller: str) -> bool:
        return self._paid_until.get(caller, 0) - time.monotonic() > self._credit

    def charge(self, caller: str) -> None:
        self._paid_until[caller] = max(self._paid_until.get(caller, 0), time.monotonic()) + self._interval

    def forget_idle(self) -> None:
        now = time.monotonic()
        self._paid_until = {caller: until for caller, until in self._paid_until.items() if until > now}
