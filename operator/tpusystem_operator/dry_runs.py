"""When to try a spec's pods on the API server, and what its answer means."""

from dataclasses import dataclass

from tpusystem.api.system import TPUSystem
from tpusystem.api.system_spec import State
from tpusystem_operator.decisions.state.snapshot import DryRun
from tpusystem_operator.kube.client import ApiError
from tpusystem_operator.refusals import POD_RETRY_SECONDS, RETRY_SECONDS
from tpusystem_operator.resolved_spec import ResolvedSpec


def is_needed(system: TPUSystem, spec: ResolvedSpec, pods_are_refused: bool) -> bool:
    """A dry run precedes any change that is made for new pods. It also tells a mistake from a quota."""
    wants_pods = spec.size is not None and system.spec.state is State.INITIALIZED
    return wants_pods and (system.status.pods is None or _is_edit(system, spec) or pods_are_refused)


@dataclass
class DryRuns:
    result: DryRun | None = None
    retry_at: float | None = None
    _tried: tuple[str, bool] | None = None

    def is_due(self, system: TPUSystem, spec: ResolvedSpec, now: float) -> bool:
        is_new = self._tried != (spec.spec_hash, _is_edit(system, spec))
        return is_new or (self.retry_at is not None and now >= self.retry_at)

    def record(
        self,
        system: TPUSystem,
        spec: ResolvedSpec,
        error: Exception | None,
        now: float,
        may_select_a_pool: bool = True,
    ) -> None:
        self._tried = spec.spec_hash, _is_edit(system, spec)
        if error is None or _can_be_waited_out(error, _is_edit(system, spec)):
            self.result, self.retry_at = DryRun(spec.spec_hash, None, may_select_a_pool), None
        elif isinstance(error, ApiError) and (error.is_invalid or error.is_forbidden):
            self.result, self.retry_at = DryRun(spec.spec_hash, str(error)), now + RETRY_SECONDS
        else:
            # The API server did not answer, so an earlier refusal of this spec still holds.
            self.retry_at = now + POD_RETRY_SECONDS


def _is_edit(system: TPUSystem, spec: ResolvedSpec) -> bool:
    return system.status.pods is not None and system.status.pods.spec_hash != spec.spec_hash


def _can_be_waited_out(error: Exception, is_edit: bool) -> bool:
    # The old pods still count against quota. A system without pods loses nothing by waiting for a policy.
    return (
        isinstance(error, ApiError) and error.is_forbidden and ("exceeded quota" in str(error) or not is_edit)
    )
