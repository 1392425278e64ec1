"""Whether pods mount the namespace's claim. That is chosen once for a set of pods, so all of them agree."""

from collections.abc import Sequence

from tpusystem.api.system_spec import SystemSpec
from tpusystem.model.labels import RUNS_CLAIM
from tpusystem_operator.decisions.state import deadlines
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.facts import Pod
from tpusystem_operator.namespace_storage import NamespaceStorage
from tpusystem_operator.reasons import Remark, SystemReason

WITHDRAWN = (
    f"The other pods mount the claim {RUNS_CLAIM}, which has been deleted or has lost its volume, "
    "so no new one can join them. Shut the system down, and initialize it again."
)


def for_new_pods(spec: SystemSpec, storage: NamespaceStorage | None) -> NamespaceStorage | None:
    return None if spec.runs_folder else storage


def obstacle_to_new_pods(draft: Draft) -> Remark | None:
    storage = for_new_pods(draft.spec, draft.snapshot.storage)
    return Remark(SystemReason.STORAGE_NOT_READY, storage.flaw) if storage and storage.flaw else None


def is_withdrawn(draft: Draft) -> bool:
    """Whether a further pod of this set could not mount what the others have."""
    own, storage = draft.pods.claim, draft.snapshot.storage
    return own is not None and (storage is None or storage.claim.uid != own.uid or bool(storage.flaw))


def is_unbound(draft: Draft) -> bool:
    storage = draft.snapshot.storage
    return draft.pods.claim is not None and storage is not None and not storage.is_bound


def advice_on_mounting(draft: Draft, absent: Sequence[Pod]) -> str | None:
    """Only a pod's events say that a mount fails, and the operator reads none."""
    claim, pod = draft.pods.claim, next((pod for pod in absent if not pod.running), None)
    if not (
        claim and pod and draft.deadlines.passed(deadlines.MOUNTING, draft.pods.waiting_since or draft.now)
    ):
        return None
    example = ", as when it has no access to the bucket" if claim.bucket else ""
    return f"`kubectl describe pod {pod.name}` shows whether it cannot mount the claim {RUNS_CLAIM}{example}."
