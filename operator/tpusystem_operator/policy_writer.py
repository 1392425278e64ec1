"""Keeps one system's NetworkPolicy as it should be."""

from dataclasses import dataclass

from tpusystem.api.common import Json
from tpusystem.api.system import TPUSystem
from tpusystem_operator.decisions.state.decision import NewEvent
from tpusystem_operator.kube.cache import Cache
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.kube.events import Events
from tpusystem_operator.kube.writer import ApiWriter
from tpusystem_operator.manifests import network_policies
from tpusystem_operator.manifests.network_policies import Policy
from tpusystem_operator.reasons import EventReason
from tpusystem_operator.refusals import RETRY_SECONDS
from tpusystem_operator.resolved_spec import ResolvedSpec


@dataclass
class PolicyWriter:
    retry_at: float = 0
    """Set while the API server refuses the policy."""
    _applied: tuple[Json, Policy | None] | None = None
    """The policy that was last sent, and the one that was stored. Admission may change a policy."""

    async def update(
        self,
        system: TPUSystem,
        spec: ResolvedSpec,
        cache: Cache,
        writer: ApiWriter,
        events: Events,
        now: float,
    ) -> None:
        """A refusal does not stop the system: a cluster may keep its policies to its owner."""
        if not system.status.pods or now < self.retry_at:
            return
        namespace, name = system.metadata.namespace, network_policies.name_for(system.metadata.name)

        def stored() -> dict[str, Policy]:
            return cache.policies.get(namespace, {})

        active = system.status.active_run
        run = cache.servers.get(namespace, {}).get(active.uid) if active else None
        served = run.spec.serve.port if run and run.spec.serve else None
        wanted = network_policies.for_system(system, spec, stored().values(), served)
        present = stored().get(name)
        if present and (
            present == Policy(wanted["spec"], (system.metadata.uid,)) or self._applied == (wanted, present)
        ):
            self.retry_at = 0
            return
        try:
            await writer.apply_network_policy(wanted)
        except ApiError as error:
            if not error.is_refusal:
                raise
            if not self.retry_at:
                message = (
                    f"Other pods may reach JAX's coordinator. The NetworkPolicy {name} was refused: {error}"
                )
                events.add(NewEvent(system, EventReason.PORTS_OPEN, message, warning=True))
            self.retry_at = now + RETRY_SECONDS
        else:
            self.retry_at, self._applied = 0, (wanted, stored().get(name))
