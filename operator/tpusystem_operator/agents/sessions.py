"""Holds each agent's latest report and pending order, between the endpoint and the controller."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from tpusystem.model.orders import Order
from tpusystem.model.reports import Report
from tpusystem_operator.facts import CONTACT_SECONDS, LastReport
from tpusystem_operator.kube.cache import Key


class Sessions:
    def __init__(self, wake: Callable[[Key], None]) -> None:
        self._wake = wake
        self.heard: dict[Key, dict[str, LastReport]] = defaultdict(dict)
        self._orders: dict[Key, Mapping[str, Order]] = {}
        self._polls: dict[str, asyncio.Future[None]] = {}

    def hear(self, key: Key, pod: str, report: Report) -> None:
        now, old = time.time(), self.heard[key].get(pod)
        unbroken = old is not None and now - old.at < CONTACT_SECONDS
        self.heard[key][pod] = LastReport(
            latest(old, report, now), now, old.since if old and unbroken else now
        )
        if old is None or not old.in_contact(now) or old.report != report:
            self._wake(key)

    def poll(self, pod: str) -> "asyncio.Future[None]":
        """Resolves when the pod has an order, or when a newer poll of its takes this one's place."""
        self._ring(pod)
        future = self._polls[pod] = asyncio.get_running_loop().create_future()
        return future

    def end_poll(self, key: Key, pod: str, poll: "asyncio.Future[None]", hung_up: bool) -> None:
        if self._polls.get(pod) is poll:
            del self._polls[pod]
            if hung_up:
                self.hang_up(key, pod)

    def hang_up(self, key: Key, pod: str) -> None:
        heard = self.heard.get(key, {}).get(pod)
        if heard and not heard.hung_up:
            self.heard[key][pod] = replace(heard, hung_up=True)
            self._wake(key)

    def in_contact(self, key: Key) -> int:
        now = time.time()
        return sum(heard.in_contact(now) for heard in self.heard.get(key, {}).values())

    def order_for(self, key: Key, pod: str, report: Report) -> Order | None:
        order = self._orders.get(key, {}).get(pod)
        return order if order and order.is_news_to(report) else None

    def publish(self, key: Key, orders: Mapping[str, Order]) -> None:
        self._orders[key] = orders
        for pod in orders:
            heard = self.heard.get(key, {}).get(pod)
            if heard and self.order_for(key, pod, heard.report):
                self._ring(pod)
        if not orders:
            del self._orders[key]

    def forget(self, key: Key, pods: Collection[str]) -> None:
        for pod in pods:
            self.heard.get(key, {}).pop(pod, None)
        if not self.heard.get(key, True):
            del self.heard[key]

    def _ring(self, pod: str) -> None:
        poll = self._polls.get(pod)
        if poll and not poll.done():
            poll.set_result(None)


def latest(old: LastReport | None, report: Report, now: float) -> Report:
    """A report can be overtaken on its way. An agent that is no longer in touch overtakes nobody."""
    if old is None or (old.report.boot != report.boot and not old.in_contact(now)):
        return report
    return max(report, old.report, key=lambda one: (one.boot, one.sequence))
