"""A run's record of its attempts, which `usage` adds up and `logs` finds earlier systems by."""

from tpusystem.api.run import TPURun
from tpusystem.api.system_spec import Platform
from tpusystem.api.usage import AttemptRecord
from tpusystem_operator.decisions.runs.run_status import amend
from tpusystem_operator.decisions.state.draft import Draft

_MOST_ATTEMPTS = 50
_NOT_USEFUL = ("lost", "checkpointing", "repeated", "unknown", "starting", "compiling", "input_wait")


def note_start(draft: Draft, run: TPURun) -> None:
    status = draft.status_of(run)
    earlier = [record for record in status.history or () if record.attempt != status.attempt]
    # An attempt that is adopted, or that a crash kept from starting, has a record already.
    start = next((one.start for one in status.history or () if one.attempt == status.attempt), draft.now)
    record = AttemptRecord(
        attempt=status.attempt,
        system=draft.system.metadata.name,
        accelerator=draft.size.accelerator,
        slices=draft.size.slices,
        chips=draft.hosts * draft.size.chips_per_host if draft.pods.platform is Platform.TPU else 0,
        simulated=draft.status.simulated or None,
        start=start,
        output_pod=status.output_pod,
        output_worker=status.output_worker,
    )
    amend(draft, run, history=(*earlier, record)[-_MOST_ATTEMPTS:])


def note_loss(draft: Draft, run: TPURun, unseen_seconds: float) -> None:
    """`unseen_seconds` is how long the attempt had been over before the operator learned of it."""
    status = draft.status_of(run)
    if status.history and status.history[-1].attempt == status.attempt and status.time and status.accounting:
        time, before = dict(status.time), dict(status.accounting.before)
        parts = {kind: (time[kind] or 0) - (before[kind] or 0) for kind in _NOT_USEFUL}
        parts["lost"] += round(unseen_seconds)
        latest = status.history[-1].model_copy(
            update={f"{kind}_seconds": seconds or None for kind, seconds in parts.items()}
        )
        amend(draft, run, history=(*status.history[:-1], latest))
