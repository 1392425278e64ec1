"""Catches up when status is older than the pods or the agents, as after a restore from a backup.

The pods and the agents are then right. So status adopts what they are doing, and nobody is blamed.
"""

from functools import lru_cache
from itertools import islice

from tpusystem.api.run import TPURun
from tpusystem.api.system_status import StopCause
from tpusystem.model.reports import Report
from tpusystem_operator import names
from tpusystem_operator.decisions.epochs import beginning, running
from tpusystem_operator.decisions.pods import replacement
from tpusystem_operator.decisions.runs import attempts
from tpusystem_operator.decisions.state import agent_versions
from tpusystem_operator.decisions.state.draft import Draft, PodSlot
from tpusystem_operator.decisions.state.slots import report_of, unwanted_pods
from tpusystem_operator.reasons import EventReason

# Pods that are further ahead than this are replaced, not adopted.
_SERIALS_AHEAD = 256


def catch_up(draft: Draft) -> None:
    _catch_up_with_pods(draft)
    # Adopted pods may be of an earlier release. All pods of a set start with the same agent.
    for _, report in islice(agent_versions.latest_reports(draft), 1):
        if bool(report.agent) != bool(draft.pods.agent_updates):
            draft.set_pods(agent_updates=bool(report.agent) or None)
    agent_versions.record_version(draft)
    # The pods of a spare that is no longer wanted have had epochs of their own.
    ids, reports = draft.status.member_ids, draft.snapshot.reports
    pods = (pod for pod in draft.snapshot.pods.values() if not ids or pod.slice_id in ids)
    heard = [reports[pod.uid].report for pod in pods if pod.uid in reports and not pod.gone]
    if any(_is_ahead(draft, report) for report in heard):
        draft.set(epoch=max(report.epoch for report in heard))
        _forget_epoch(draft)
        message = f"Status was behind the agents, and goes on from their epoch, {draft.status.epoch}."
        draft.add_event(EventReason.STATUS_RESTORED, message, warning=True)


def has_unknown_epoch(draft: Draft) -> bool:
    """Between epochs, no agent should have a process, or a result that no run has recorded."""
    reports = [report_of(draft, slot.pod) for slot in draft.slots]
    return any(report and (not report.ended or _unrecorded_run(draft, report)) for report in reports)


def adopt_epoch(draft: Draft) -> None:
    """The epoch goes on if all agents are in it. Otherwise it is stopped gracefully."""
    reports = [report for slot in draft.slots if (report := report_of(draft, slot.pod))]
    inside = [report for report in reports if report.epoch == draft.status.epoch]
    draft.set_pods(verified=False)
    found = ((_unrecorded_run(draft, report), report.attempt) for report in reports)
    run, attempt = next(((run, attempt) for run, attempt in found if run), (None, None))
    beginning.record_launch(draft, fresh=run is not None and run.spec.start.opens_the_chips)
    if run and attempt:
        attempts.adopt(draft, run, attempt.number)
    has_program = any(report.attempt for report in inside)
    is_whole = len(inside) == len(reports) and all(map(_is_in_its_place, reports, draft.slots))
    if not is_whole or (has_program and not draft.status.active_run):
        failed = draft.status.active_run and any(report.fault for report in inside)
        running.stop(draft, StopCause.FAULT if failed else StopCause.UPDATE, None)


def _is_in_its_place(report: Report, slot: PodSlot) -> bool:
    """Spares may have changed the members since this status was written."""
    has_another_number = report.host is not None and report.host.slice_index != slot.slice_index
    has_had_no_part = report.ended and not (report.fault or (report.attempt and report.attempt.succeeded))
    return not (report.stopping or has_another_number or has_had_no_part)


def _is_ahead(draft: Draft, report: Report) -> bool:
    status, launch = draft.status, draft.status.launch
    if report.epoch != status.epoch or launch is None or launch.stopping:
        return report.epoch > status.epoch
    return report.stopping or (report.attempt is not None and status.active_run is None)


def _unrecorded_run(draft: Draft, report: Report) -> TPURun | None:
    attempt = report.attempt
    run = draft.runs.get(attempt.uid) if attempt and report.epoch == draft.status.epoch else None
    if attempt is None or run is None:
        return None
    status = draft.status_of(run)
    requeued = status.attempt == attempt.number and attempts.has_its_outcome(status)
    return None if status.finished or status.attempt > attempt.number or requeued else run


def _catch_up_with_pods(draft: Draft) -> None:
    if not (unexpected := unwanted_pods(draft)):
        return
    known = draft.status.pod_serial
    serials = _serials(draft.system.metadata.uid, known + _SERIALS_AHEAD)
    found = {
        pod.name: serials[name.suffix]
        for pod in draft.snapshot.pods.values()
        if (name := names.read_pod_name(pod.name)) and name.suffix in serials
    }
    if not any(found.get(pod.name, 0) > known for pod in unexpected):
        return
    draft.set(pod_serial=max(found.values()), stand_down=None)
    _forget_epoch(draft)
    fit = [
        pod
        for pod in sorted(draft.snapshot.pods.values(), key=lambda pod: found.get(pod.name, 0))
        if pod.name in found and not pod.leaving and pod.spec_hash in (None, draft.resolved.spec_hash)
    ]
    replacement.replace_all(draft, keep_pools=False, adopts=bool(fit))
    if draft.status.pods and fit:
        fit = [pod for pod in fit if pod.claim == fit[-1].claim]
        draft.set_pods(claim=fit[0].claim)
        first = found[fit[0].name]
        places = {f"{pod.slice_id}/{pod.worker_id}": found[pod.name] for pod in fit}
        # The name of a pod that is gone must not be used again.
        everywhere = {str(slice_id): draft.pods.serial for slice_id in range(draft.size.slices)}
        draft.set_pods(serial=first, replaced=everywhere | places, image=fit[0].image, agent=fit[0].agent)
    message = f"Status was behind the pods. Adopted {len(fit)} of them."
    draft.add_event(EventReason.STATUS_RESTORED, message, warning=True)


def _forget_epoch(draft: Draft) -> None:
    draft.set(launch=None, active_run=None, idle_since=None)
    if draft.status.pods:
        draft.set_pods(verified=False)


@lru_cache(maxsize=64)
def _serials(uid: str, highest: int) -> dict[str, int]:
    """The serials, by the suffix that each gives to pods' names."""
    return {names.suffix(uid, serial): serial for serial in range(1, highest + 1)}
