"""Keeps each namespace's assignment of runs with a selector to systems.

An assignment is only advice, and is lost with the operator. What binds a run is the write that starts its
attempt, and that succeeds for one system alone.
"""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem_operator.dispatch.assignment import RunPicker, assign
from tpusystem_operator.dispatch.availability import Availability, Readiness, RunOffer
from tpusystem_operator.dispatch.shared_queue import SharedQueue, limited_sweep
from tpusystem_operator.facts import Key, key_of
from tpusystem_operator.kube.cache import Cache, unbound_key
from tpusystem_operator.refusals import Refusals


@dataclass
class NamespaceState:
    """What the dispatcher knows of one namespace."""

    systems: dict[str, Availability] = field(default_factory=dict)
    assigned: dict[str, TPURun] = field(default_factory=dict)
    binding: dict[str, TPURun] = field(default_factory=dict)
    """By the name of the system whose write is on its way."""
    refusals: Refusals = field(default_factory=Refusals)
    assigned_from: object = None
    """The inputs of the last assignment. None once a system or a binding has changed."""


class Dispatcher:
    def __init__(self, cache: Cache, wake: Callable[[Key], None], clock: Callable[[], float]) -> None:
        self._cache = cache
        self._wake = wake
        self._clock = clock
        self._namespaces: dict[str, NamespaceState] = {}
        self._unseen: set[Key] | None = None

    def state_of(self, namespace: str) -> NamespaceState:
        if namespace not in self._namespaces:
            self._namespaces[namespace] = NamespaceState()
        return self._namespaces[namespace]

    def knows_all_systems(self, namespace: str) -> bool:
        """False at the operator's start, until each system has had a pass: one may be making way already."""
        return not any(key.namespace == namespace for key in self._unseen_systems())

    def note(self, key: Key, availability: Availability | None) -> None:
        """`availability` is None for a system that is gone, or that no selector gets."""
        state = self.state_of(key.namespace)
        old, was_unseen = state.systems.get(key.name), key in self._unseen_systems()
        self._unseen_systems().discard(key)
        if availability == old and not was_unseen:
            return
        if availability:
            state.systems[key.name] = availability
        else:
            state.systems.pop(key.name, None)
        state.assigned_from = None
        queue = self._cache.shared.get(key.namespace)
        if queue and (was_unseen or _outline(old) != _outline(availability)):
            queue.examine_all_again()
            self._wake(unbound_key(key.namespace))

    def refresh(self, namespace: str) -> None:
        """Wakes the systems whose assignment has changed."""
        state, queue = self.state_of(namespace), self._cache.shared.get(namespace)
        if queue is None:
            state.assigned = {}
            if not (state.systems or state.binding):
                del self._namespaces[namespace]
            return
        skipped = self._skipped(state)
        inputs = queue, queue.changes, skipped
        if state.assigned_from == inputs:
            return
        worst = Readiness.ASLEEP if self.knows_all_systems(namespace) else Readiness.SOON
        picker = RunPicker(queue, state.binding.values(), skipped)
        old = state.assigned
        state.assigned, state.assigned_from = assign(state.systems, picker, worst), inputs
        for name, run in state.assigned.items():
            if old.get(name) is not run:
                self._wake(Key(namespace, name))

    def offer_for(self, system: TPUSystem) -> RunOffer | None:
        namespace, name = key_of(system)
        self.refresh(namespace)
        state, queue = self._namespaces.get(namespace), self._cache.shared.get(namespace)
        availability = state.systems.get(name) if state else None
        if state is None or queue is None or availability is None or availability.obstacle:
            return None
        assigned = state.assigned.get(name)
        # A system that is not ready yet takes the best run that is left when it is.
        if assigned and availability.readiness not in (Readiness.SOON, Readiness.WAKING):
            return RunOffer(assigned, is_assigned=True)
        best = self._unreserved(state, queue, system).best_for(name, availability, above=None)
        return RunOffer(best, is_assigned=False) if best else None

    @contextlib.contextmanager
    def binding(self, key: Key, run: TPURun | None) -> Iterator[None]:
        """Wraps the write that binds a run, so that no other system is offered the run meanwhile."""
        state = self.state_of(key.namespace)
        if run:
            state.binding[key.name], state.assigned_from = run, None
        self.refresh(key.namespace)
        try:
            yield
        finally:
            if run:
                del state.binding[key.name]
                state.assigned_from = None

    def _unreserved(self, state: NamespaceState, queue: SharedQueue, system: TPUSystem) -> RunPicker:
        reserved = (run for name, run in state.assigned.items() if state.systems[name].readiness.reserves)
        picker = RunPicker(queue, [*state.binding.values(), *reserved], self._skipped(state))
        # The system's active run will be over before another starts on it.
        active = system.status.active_run
        run = self._cache.runs.get(key_of(system), {}).get(active.uid) if active else None
        if run and not (run.spec.system or run.status.finished) and (sweep := limited_sweep(run)):
            picker.started[sweep] -= 1
        return picker

    def _skipped(self, state: NamespaceState) -> set[str]:
        return {uid for uid, time in state.refusals.run_retry_at.items() if time > self._clock()}

    def _unseen_systems(self) -> set[Key]:
        if self._unseen is None:
            self._unseen = set(self._cache.systems)
        return self._unseen


def _outline(system: Availability | None) -> object:
    """What the messages of waiting runs depend on."""
    return system and (
        system.labels,
        system.has_old_agents,
        system.obstacle,
        system.slices,
        system.can_shrink,
    )
