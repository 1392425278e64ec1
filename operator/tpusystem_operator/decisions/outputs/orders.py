"""Works out each agent's order from status alone, so that a restarted operator gives the same ones."""

from collections.abc import Sequence
from typing import Any

from tpusystem.api.run import Start, Stdin, TPURun
from tpusystem.api.system_spec import Platform
from tpusystem.api.system_status import StopCause
from tpusystem.model import labels
from tpusystem.model.orders import Launch, Order, Program, Stop
from tpusystem.model.reports import Reason
from tpusystem.model.wire import pack_hosts
from tpusystem_operator.decisions.inspection import stacks, surveys
from tpusystem_operator.decisions.runs import attempts, files, held_outputs, queue, sessions
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.workers import WorkerState

_STARTING_OVER = 5
"""The agents' protocol that brought it."""
_STANDSTILLS = (StopCause.TIMEOUT, StopCause.STALLED, StopCause.HUNG)
_DEATHS = (Reason.RUNTIME_CRASHED, Reason.TPU_FAULT)


def orders_for(
    draft: Draft, workers: Sequence[WorkerState], set_up: Program | None = None
) -> dict[str, Order]:
    """`set_up` is for a spare, in place of a run."""
    stopping = draft.launch.stopping
    with_stack = stopping is not None and stopping.cause in _STANDSTILLS
    stop = Stop(stopping.grace_seconds, with_stack, any(map(_is_dead, workers))) if stopping else None
    run = None if stop else attempts.active_run(draft)
    program = program_of(draft, run) if run else set_up
    addresses = [pack_hosts(worker.address for worker in entry.workers or ()) for entry in draft.slices]
    stack_request = stacks.unanswered_request(draft)
    is_for_a_user = bool(surveys.unanswered_request(draft))
    all_prepared = not set_up and all(map(is_prepared, workers))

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
            else _launch(draft, worker, rank, addresses[worker.slice_id]),
            program=program,
            stop=stop,
            check_round=draft.memory.check_round,
            stack_request=stack_request,
            survey=draft.memory.survey,
            with_usage=is_for_a_user,
            all_prepared=all_prepared,
        )
        if order.is_news_to(worker.last.report):
            orders[worker.pod.uid] = order
    return orders


def _is_dead(worker: WorkerState) -> bool:
    fault = worker.report.fault if worker.report else None
    return worker.node_lost or worker.restarted or (fault is not None and fault.reason in _DEATHS)


def is_prepared(worker: WorkerState) -> bool:
    return bool(worker.report and worker.report.attempt and worker.report.attempt.prepared)


def _launch(draft: Draft, worker: WorkerState, rank: int, addresses: str) -> Launch:
    shape = draft.shape
    chips = None
    if draft.pods.platform is Platform.CPU:
        coordinates = shape.host_coordinates(shape.host_origin(worker.status.id))
        chips = {"deviceKind": shape.generation.device_kind, "coordinates": coordinates}
    return Launch(
        rank=rank,
        world_size=shape.hosts * draft.size.slices,
        slice_id=worker.slice_id,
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
    )


def program_of(draft: Draft, run: TPURun) -> Program:
    spec, storage = run.spec, draft.status_of(run).storage
    version = draft.system.metadata.annotations.get(labels.SECRETS_VERSION, "")
    name, own = draft.system.metadata.name, spec.own_secrets
    return Program(
        name=run.metadata.name,
        uid=run.metadata.uid,
        attempt=draft.status_of(run).attempt,
        command=spec.command,
        warm=spec.start is Start.WARM,
        # An older agent's interpreter would carry one run's settings and secrets into the next.
        primed=spec.start is Start.PRIMED and queue.oldest_protocol(draft) >= _STARTING_OVER,
        env={variable.name: variable.value for variable in spec.env or ()},
        files=spec.files or {},
        archive=spec.archive,
        working_dir=spec.working_dir,
        compilation_cache=draft.spec.compilation_cache,
        context=_context(draft),
        grace_seconds=attempts.grace_seconds(draft, None),
        grace_was_chosen=spec.grace_period_seconds is not None,
        stall_seconds=spec.stall_timeout_seconds,
        hang_seconds=spec.hang_timeout_seconds,
        runs_folder=storage.runs_folder if storage else None,
        output_rank=attempts.output_rank(draft, run),
        ranks_with_files=f"{files.ranks_with_files(draft, run):x}",
        requirements=spec.requirements,
        setup=spec.setup or (),
        setup_inputs=spec.setup_inputs or (),
        owner=spec.owner or "",
        download=spec.download or (),
        released_outputs=held_outputs.released(draft),
        secrets=spec.secrets or (),
        own_secrets=own.for_system(name) if own and name in own.systems else None,
        secrets_version=int(version[:18]) if version.isdecimal() else 0,
        stdin=spec.stdin is not None,
        terminal=spec.stdin is Stdin.TERMINAL,
        post_mortem=bool(spec.post_mortem),
        session=sessions.terms(run),
    )


def _context(draft: Draft) -> dict[str, Any]:
    replication = draft.spec.replication
    context = {"replication": replication.to_resource() if replication else None, "simulated": None}
    if draft.status.simulated:
        # Real devices know their own place. CPU devices are told the places that were verified.
        places = sorted(
            (worker.process_index or 0, slice_id, *(worker.origin or ()))
            for slice_id, entry in enumerate(draft.slices)
            for worker in entry.workers or ()
        )
        origins = [place[1:] for place in places]
        context["simulated"] = draft.size.to_resource() | {"origins": origins}
    return context
