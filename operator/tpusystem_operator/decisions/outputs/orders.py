"""Works out each agent's order from status alone, so that a restarted operator gives the same ones."""

from collections.abc import Sequence
from dataclasses import replace

from tpusystem.api.system_spec import Platform
from tpusystem.api.system_status import StopCause
from tpusystem.model.deep_checks import DeepCheckTerms
from tpusystem.model.orders import Launch, Order, Program, Stop
from tpusystem.model.reports import Reason
from tpusystem.model.wire import pack_hosts
from tpusystem_operator.decisions.inspection import stacks, surveys
from tpusystem_operator.decisions.runs.program import program_of
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState

_STANDSTILLS = (StopCause.TIMEOUT, StopCause.STALLED, StopCause.HUNG)
_CRASHES = (Reason.RUNTIME_CRASHED, Reason.TPU_FAULT)


def orders_for(
    draft: Draft, workers: Sequence[WorkerState], set_up: Program | None = None
) -> dict[str, Order]:
    """A spare passes `set_up`, which takes the place of a run's program."""
    stopping = draft.stopping
    with_stack = stopping is not None and stopping.cause in _STANDSTILLS
    stop = Stop(stopping.grace_seconds, with_stack, any(map(_is_dead, workers))) if stopping else None
    run = None if stop else draft.active_run
    program = program_of(draft, run) if run else set_up
    addresses = [pack_hosts(worker.address for worker in entry.workers or ()) for entry in draft.slices]
    stack_request = stacks.unanswered_request(draft)
    is_for_a_user = bool(surveys.unanswered_request(draft))
    ordered = None if stop else draft.launch.deep_check
    deep_check = DeepCheckTerms(ordered.seconds, draft.shape.wraps) if ordered else None
    all_prepared = not set_up and all(worker.is_prepared for worker in workers)

    orders = {}
    for rank, worker in enumerate(workers):
        if worker.pod is None or worker.last is None:
            continue
        order = Order(
            system=draft.system.metadata.uid,
            boot=worker.status.boot,
            epoch=draft.status.epoch,
            launch=None
            if stop or worker.report
            else _launch(draft, worker, rank, addresses[worker.slice_index]),
            program=program,
            stop=stop,
            check_round=draft.memory.check_round,
            stack_request=stack_request,
            survey=draft.memory.survey,
            with_usage=is_for_a_user,
            all_prepared=all_prepared,
            deep_check=deep_check,
        )
        if order.is_news_to(worker.last.report):
            index = rank if worker.status.process_index is None else worker.status.process_index
            own = replace(program, process_index=index) if program and not worker.attempt else program
            orders[worker.pod.uid] = replace(order, program=own)
    return orders


def _is_dead(worker: WorkerState) -> bool:
    fault = worker.report.fault if worker.report else None
    return (
        worker.node_lost
        or worker.restarted
        or bool(worker.slice_loss)
        or (fault is not None and fault.reason in _CRASHES)
    )


def _launch(draft: Draft, worker: WorkerState, rank: int, addresses: str) -> Launch:
    shape = draft.shape
    chips = None
    if draft.pods.platform is Platform.CPU:
        coordinates = shape.host_coordinates(shape.host_origin(worker.status.id))
        chips = {"deviceKind": shape.generation.device_kind, "coordinates": coordinates}
    return Launch(
        rank=rank,
        world_size=shape.hosts * draft.size.slices,
        slice_id=worker.slice_index,
        slices=draft.size.slices,
        worker_id=worker.status.id,
        hosts=addresses,
        coordinator=draft.status.coordinator or "",
        devices_per_host=shape.devices_per_host,
        initialize_seconds=draft.spec.timeouts.initialize_seconds,
        shutdown_seconds=draft.spec.timeouts.shutdown_seconds,
        stand_in_chips=chips,
        compilation_cache=draft.spec.compilation_cache,
        generation=shape.generation.name,
        max_slices=draft.max_slices,
        preload=draft.spec.preload or (),
        must_wrap=bool(draft.pods.slices_formed_by) and all(shape.wraps),
    )
