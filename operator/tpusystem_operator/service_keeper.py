"""Keeps the Services of one namespace's runs as their status says.

One loop does this for all systems, so that two of them never write the Service of a run that moves.
"""

from dataclasses import dataclass, field

from tpusystem.api.common import Json
from tpusystem.api.queue import has_yet_to_take_over
from tpusystem.api.run import TPURun
from tpusystem.api.serving import check_service_name
from tpusystem.model.errors import InvalidSpec
from tpusystem_operator.decisions.decide import decide_for_service
from tpusystem_operator.decisions.state.decision import NewEvent
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.manifests import services
from tpusystem_operator.reasons import RunReason
from tpusystem_operator.reconciler import Reconciler

# Services are not watched, so this is how soon one that was deleted or edited is put right.
_CHECK_SECONDS = 30


@dataclass
class ServiceKeeper:
    reconciler: Reconciler
    namespace: str
    _checked: dict[str, tuple[Json | None, float]] = field(default_factory=dict)
    """By the run's UID: what it should have, and when that was last made sure of."""

    async def reconcile(self) -> float | None:
        """Returns when to look again. Raises `ApiError`, once every run has had its turn."""
        self.reconciler.lease.require()
        self._checked = {uid: entry for uid, entry in self._checked.items() if uid in self._runs}
        errors = []
        for uid in list(self._runs):
            try:
                if (run := self._runs.get(uid)) and not has_yet_to_take_over(run.spec, run.status):
                    await self._keep(run)
            except ApiError as error:
                errors.append(error)
        if errors:
            raise errors[0]
        return min((at + _CHECK_SECONDS for wanted, at in self._checked.values() if wanted), default=None)

    @property
    def _runs(self) -> dict[str, TPURun]:
        return self.reconciler.cache.servers.get(self.namespace, {})

    async def _keep(self, run: TPURun) -> None:
        uid, now = run.metadata.uid, self.reconciler.clock()
        wanted = None if run.status.finished else services.for_run(run)
        last, checked_at = self._checked.get(uid, ({}, 0))
        if wanted == last and (wanted is None or (run.status.serving and now < checked_at + _CHECK_SECONDS)):
            return
        if wanted is None:
            await self._remove(run)
        else:
            refusal = await self._write(run, wanted)
            if not run.status.serving:
                await self.reconciler.write_runs(
                    decide_for_service(run, refusal, now, self.reconciler.defaults.notifications)
                )
            elif refusal:
                self.reconciler.events.add(NewEvent(run, RunReason.SERVICE_REFUSED, refusal, warning=True))
        self._checked[uid] = wanted, now

    async def _write(self, run: TPURun, wanted: Json) -> str | None:
        """Returns why it cannot be done."""
        name, writer = run.origin.name, self.reconciler.writer
        try:
            check_service_name(name)
            stored = await writer.find_service(self.namespace, name)
            if stored is None:
                await writer.create_service(wanted)
            elif not self._may_take(run, stored):
                return f"The run's Service would be named {name}, and another has that name. Rename the run."
            elif (changed := services.updated(stored, wanted)) != stored:
                await writer.replace_service(changed)
        except InvalidSpec as error:
            return str(error)
        except ApiError as error:
            if not (error.is_forbidden or error.is_invalid):
                raise
            return f"The API server refuses the run's Service: {error}"
        return None

    def _may_take(self, run: TPURun, service: Json) -> bool:
        """Its own, or one that a run has left behind."""
        owner = services.owner_of(service)
        other = self._runs.get(owner or "")
        return owner is not None and (other is None or owner == run.metadata.uid or other.status.finished)

    async def _remove(self, run: TPURun) -> None:
        """Status need not name the Service: the run may have ended just as that was made."""
        writer = self.reconciler.writer
        stored = await writer.find_service(self.namespace, run.origin.name)
        if stored and services.owner_of(stored) == run.metadata.uid:
            await writer.delete_service(stored)
