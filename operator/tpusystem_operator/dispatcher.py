"""Keeps each namespace's assignment of runs with a selector to systems.

An assignment is only advice, and is lost with the operator. What binds a run is the write that starts its
attempt, and that succeeds for one system alone.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem_operator.dispatch.assignment import Choice, assign
from tpusystem_operator.dispatch.availability import Availability, Readiness, RunOffer
from tpusystem_operator.dispatch.shared_queue import SharedQueue, limited_sweep
from tpusystem_operator.facts import Key, key_of
from tpusystem_operator.kube.cache import Cache, unbound_key
from tpusystem_operator.refusals import Refusals


@dataclass
class Team:
    """One namespace."""

    systems: dict[str, Availability] = field(default_factory=dict)
    assigned: dict[str, TPURun] = field(default_factory=dict)
    binding: dict[str, TPURun] = field(default_factory=dict)
    """By the name of the system whose write is on its way."""
    refusals: Refusals = field(default_factory=Refusals)
    assigned_from: object = None
    """What the queue was then. None once anything else has changed."""


class Dispatcher:
    def __init__(self, cache: Cache, wake: Callable[[Key], None], clock: Callable[[], float]) -> None:
        self._cache = cache
        self._wake = wake
        self._clock = clock
        self._teams: dict[str, Team] = {}
        self._unheard: set[Key] | None = None

    def team(self, namespace: str) -> Team:
        if namespace not in self._teams:
            self._teams[namespace] = Team()
        return self._teams[namespace]

    def knows_all_systems(self, namespace: str) -> bool:
        """False after the operator's start, until each has had a pass: one may be making way already."""
        return not any(key.namespace == namespace for key in self._yet_to_pass())

    def note(self, key: Key, availability: Availability | None) -> None:
        """None for a system that is gone, or that no selector gets."""
        team = self.team(key.namespace)
        old, was_unheard = team.systems.get(key.name), key in self._yet_to_pass()
        self._yet_to_pass().discard(key)
        if availability == old and not was_unheard:
            return
        if availability:
            team.systems[key.name] = availability
        else:
            team.systems.pop(key.name, None)
        team.assigned_from = None
        queue = self._cache.shared.get(key.namespace)
        if queue and (was_unheard or _outline(old) != _outline(availability)):
            queue.examine_all_again()
            self._wake(unbound_key(key.namespace))

    def refresh(self, namespace: str) -> None:
        """Wakes the systems whose assignment has changed."""
        team, queue = self.team(namespace), self._cache.shared.get(namespace)
        if queue is None:
            team.assigned = {}
            if not (team.systems or team.binding):
                del self._teams[namespace]
            return
        passed_over = self._passed_over(team)
        state = queue, queue.changes, passed_over
        if team.assigned_from == state:
            return
        worst = Readiness.ASLEEP if self.knows_all_systems(namespace) else Readiness.SOON
        choice = Choice(queue, team.binding.values(), passed_over)
        old, team.assigned, team.assigned_from = team.assigned, assign(team.systems, choice, worst), state
        for name, run in team.assigned.items():
            if old.get(name) is not run:
                self._wake(Key(namespace, name))

    def offer_for(self, system: TPUSystem) -> RunOffer | None:
        namespace, name = key_of(system)
        self.refresh(namespace)
        team, queue = self._teams.get(namespace), self._cache.shared.get(namespace)
        availability = team.systems.get(name) if team else None
        if team is None or queue is None or availability is None or availability.obstacle:
            return None
        assigned = team.assigned.get(name)
        # One that is merely on its way takes the best that is left when it arrives.
        if assigned and availability.readiness not in (Readiness.SOON, Readiness.WAKING):
            return RunOffer(assigned, is_assigned=True)
        best = self._unreserved(team, queue, system).best_for(name, availability, above=None)
        return RunOffer(best, is_assigned=False) if best else None

    @contextlib.contextmanager
    def binding(self, key: Key, run: TPURun | None) -> Iterator[None]:
        """Around the write that binds a run, so that no other system is offered it meanwhile."""
        team = self.team(key.namespace)
        if run:
            team.binding[key.name], team.assigned_from = run, None
        self.refresh(key.namespace)
        try:
            yield
        finally:
            if run:
                del team.binding[key.name]
                team.assigned_from = None

    def _unreserved(self, team: Team, queue: SharedQueue, system: TPUSystem) -> Choice:
        reserved = (run for name, run in team.assigned.items() if team.systems[name].readiness.reserves)
        choice = Choice(queue, [*team.binding.values(), *reserved], self._passed_over(team))
        # The run that it has now will be over before another starts on it.
        active = system.status.active_run
        run = self._cache.runs.get(key_of(system), {}).get(active.uid) if active else None
        if run and not (run.spec.system or run.status.finished) and (sweep := limited_sweep(run)):
            choice.started[sweep] -= 1
        return choice

    def _passed_over(self, team: Team) -> set[str]:
        return {uid for uid, time in team.refusals.run_retry_at.items() if time > self._clock()}

    def _yet_to_pass(self) -> set[Key]:
        if self._unheard is None:
            self._unheard = set(self._cache.systems)
        return self._unheard


def _outline(system: Availability | None) -> object:
    """What the messages of waiting runs depend on."""
    return system and (system.labels, system.protocol, system.obstacle, system.slices, system.can_shrink)
