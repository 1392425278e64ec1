"""Begins an epoch. The status write commits it, and only then do the agents hear of it."""

from tpusystem.api.run import TPURun
from tpusystem.api.system_status import LaunchStatus, Slice, Worker
from tpusystem.model.wire import COORDINATOR_PORT, COORDINATOR_PORTS
from tpusystem_operator.decisions.runs import attempts
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.slots import first_pods, pool_of, report_of
from tpusystem_operator.reasons import EventReason


def begin(draft: Draft, fresh_run: TPURun | None) -> None:
    draft.set(epoch=draft.status.epoch + 1)
    record_launch(draft, fresh=fresh_run is not None)
    if fresh_run:
        attempts.start(draft, fresh_run)
    elif not draft.pods.verified:
        message = f"Epoch {draft.status.epoch}: starting the runtimes on {draft.hosts} hosts."
        draft.add_event(EventReason.INITIALIZING, message)


def record_launch(draft: Draft, fresh: bool) -> None:
    """Records the agents that take part in the epoch. All of them must have arrived."""
    known = {worker.pod: worker for worker in draft.workers} if draft.pods.verified else {}
    workers: list[list[Worker]] = [[] for _ in draft.slices]
    simulated = False
    for slot in draft.slots:
        report = report_of(draft, slot.pod)
        assert report and slot.pod
        simulated |= report.simulated
        seen = {"node": slot.pod.node, "address": slot.pod.address, "boot": report.boot}
        before = known.get(slot.name)
        worker = (
            before.model_copy(update=seen) if before else Worker(id=slot.worker_id, pod=slot.name, **seen)
        )
        workers[slot.slice_index].append(worker)

    slices = []
    for entry, held, first_pod, own in zip(
        draft.slices, draft.status.slice_pools, first_pods(draft), workers, strict=True
    ):
        pool = held or pool_of(draft, first_pod.pod)
        proto = entry.topology_proto if known else None
        place = entry.place if entry.dynamic else {"node_pools": (pool,) if pool else None}
        slices.append(Slice(id=entry.id, topology_proto=proto, workers=tuple(own), **place))
    address = workers[0][0].address
    port = COORDINATOR_PORT + draft.status.recovery.coordinator_moves % COORDINATOR_PORTS
    draft.set(
        launch=LaunchStatus(time=draft.now, fresh=fresh),
        slices=tuple(slices),
        topology=draft.status.topology if known else None,
        coordinator=f"[{address}]:{port}" if ":" in address else f"{address}:{port}",
        simulated=simulated,
    )
    draft.set_recovery(not_before=None)
    draft.memory = draft.memory.for_epoch(draft.status.epoch)
