"""Whether the pods run this operator's agent. Decisions go by its hash, never by a version."""

from collections.abc import Iterator

from tpusystem.model.reports import NEW_PODS, Report
from tpusystem.version import VERSION
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.decisions.state.text import as_line
from tpusystem_operator.facts import Pod

_FAILURE_LIMIT = 300


def latest_reports(draft: Draft) -> Iterator[tuple[Pod, Report]]:
    """Of the pods that status names, whether or not their agents are in contact now."""
    heard, pods = draft.snapshot.reports, (slot.pod for slot in draft.slots if slot.pod)
    return ((pod, heard[pod.uid].report) for pod in pods if pod.uid in heard)


def cannot_update(draft: Draft) -> bool:
    """Whether the pods are of a release whose agent does not update itself, and are staying."""
    pods = draft.status.pods
    return pods is not None and not pods.agent_updates and not draft.status.stand_down


def outdated(draft: Draft) -> list[tuple[Pod, Report]]:
    """The agents that can update themselves, and have not yet."""
    up_to_date = ("", draft.snapshot.defaults.agent)
    return [(pod, report) for pod, report in latest_reports(draft) if report.agent not in up_to_date]


def record_version(draft: Draft) -> None:
    """For `doctor`. Agents report only a hash, so another operator's record stands until all have updated."""
    are_ours = (report.agent == draft.snapshot.defaults.agent for _, report in latest_reports(draft))
    # One report usually settles it, which matters with thousands of hosts.
    if (first_is_ours := next(are_ours, None)) is None:
        return
    if draft.pods.agent_version == VERSION:
        if not first_is_ours:
            draft.set_pods(agent_version=None)
    elif first_is_ours and all(are_ours):
        draft.set_pods(agent_version=VERSION)


def has_failed(draft: Draft, report: Report) -> bool:
    return report.update_failure is not None and report.updating_to == draft.snapshot.defaults.agent


def why_old(draft: Draft) -> str | None:
    """Says why the system takes only plain runs, and what to do about it."""
    if cannot_update(draft):
        return (
            "These pods have the agent of an earlier release, which cannot update itself. It takes only "
            f"plain runs, and holds no outputs for you. {NEW_PODS}"
        )
    for pod, report in outdated(draft):
        if has_failed(draft, report):
            cause = as_line(report.update_failure or "", _FAILURE_LIMIT).rstrip(".")
            return f"The agent of {pod.name} could not update itself, and will try again: {cause}. {NEW_PODS}"
    return None
