"""Holds each agent's latest report and pending order, between the endpoint and the controller."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from tpusystem.model.curves import PackedCurves
from tpusystem.model.orders import Order
from tpusystem.model.reports import Report, kind_of
from tpusystem_operator.facts import CONTACT_SECONDS, LastReport, Owner

_ROUTINE = ("record", "excerpt", "numbers", "training", "observations", "curves")


class Sessions:
    def __init__(self, wake: Callable[[Owner], None], clock: Callable[[], float] = time.time) -> None:
        self._wake = wake
        self._clock = clock
        self.reports: dict[Owner, dict[str, LastReport]] = defaultdict(dict)
        self.on_curves: Callable[[Owner, PackedCurves], None] = lambda *_: None
        self._orders: dict[Owner, Mapping[str, Order]] = {}
        self._polls: dict[str, asyncio.Future[None]] = {}

    def record_report(self, owner: Owner, pod: str, report: Report) -> None:
        now, old = self._clock(), self.reports[owner].get(pod)
        unbroken = old is not None and now - old.at < CONTACT_SECONDS
        self.reports[owner][pod] = LastReport(
            latest(old, report, now), now, old.since if old and unbroken else now
        )
        newest = self.reports[owner][pod].report.curves
        if newest and not (old and old.report.curves == newest):
            self.on_curves(owner, newest)
        if old is None or not old.in_contact(now) or _is_news(old.report, report):
            self._wake(owner)

    def poll(self, pod: str) -> "asyncio.Future[None]":
        """Resolves when the pod has an order, or when a newer poll from that pod replaces this one."""
        self._end_wait(pod)
        future = self._polls[pod] = asyncio.get_running_loop().create_future()
        return future

    def end_poll(self, owner: Owner, pod: str, poll: "asyncio.Future[None]", hung_up: bool) -> None:
        if self._polls.get(pod) is poll:
            del self._polls[pod]
            if hung_up:
                self.hang_up(owner, pod)

    def hang_up(self, owner: Owner, pod: str) -> None:
        last = self.reports.get(owner, {}).get(pod)
        if last and not last.hung_up:
            self.reports[owner][pod] = replace(last, hung_up=True)
            self._wake(owner)

    def in_contact(self, owner: Owner) -> int:
        now = self._clock()
        return sum(last.in_contact(now) for last in self.reports.get(owner, {}).values())

    def order_for(self, owner: Owner, pod: str, report: Report) -> Order | None:
        order = self._orders.get(owner, {}).get(pod)
        return order if order and order.is_news_to(report) else None

    def publish(self, owner: Owner, orders: Mapping[str, Order]) -> None:
        self._orders[owner] = orders
        for pod in orders:
            last = self.reports.get(owner, {}).get(pod)
            if last and self.order_for(owner, pod, last.report):
                self._end_wait(pod)
        if not orders:
            del self._orders[owner]

    def forget(self, owner: Owner, pods: Collection[str]) -> None:
        for pod in pods:
            self.reports.get(owner, {}).pop(pod, None)
        if not self.reports.get(owner, True):
            del self.reports[owner]
            self._orders.pop(owner, None)

    def _end_wait(self, pod: str) -> None:
        poll = self._polls.get(pod)
        if poll and not poll.done():
            poll.set_result(None)


def _is_news(old: Report, new: Report) -> bool:
    """Ignores routine changes, which would start a pass for every report of every host."""
    routine = {name: getattr(old, name) for name in _ROUTINE}
    if all(value == getattr(new, name) for name, value in routine.items()):
        return old != new
    return replace(new, sequence=old.sequence, **routine) != old or kind_of(old) != kind_of(new)


def latest(old: LastReport | None, report: Report, now: float) -> Report:
    """Picks the newer report, as they can arrive out of order. A silent earlier agent's never wins."""
    if old is None or (old.report.boot != report.boot and not old.in_contact(now)):
        return report
    return max(report, old.report, key=lambda one: (one.boot, one.sequence))
