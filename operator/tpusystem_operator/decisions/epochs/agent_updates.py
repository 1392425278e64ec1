"""After an upgrade of the operator, has the agents update themselves before the next epoch."""

from tpusystem.model.orders import Order
from tpusystem_operator.decisions.runs import queue
from tpusystem_operator.decisions.state import agent_versions
from tpusystem_operator.decisions.state.draft import Draft
from tpusystem_operator.facts import fields_that_need_a_current_agent
from tpusystem_operator.reasons import Remark, SystemReason


def reason_to_wait(draft: Draft) -> Remark | None:
    """Why no epoch may begin, and no run may start, until the agents have updated themselves."""
    outdated = [report for _, report in agent_versions.outdated(draft)]
    if not outdated:
        return None
    if all(agent_versions.has_failed(draft, report) for report in outdated) and _old_agents_will_do(draft):
        return None
    message = agent_versions.why_old(draft) or "The agents are updating themselves to this release."
    return Remark(SystemReason.UPDATING_AGENTS, message)


def orders(draft: Draft) -> dict[str, Order]:
    """For the time between two epochs. An agent forgets its last result as it updates itself."""
    uid, wanted = draft.system.metadata.uid, draft.snapshot.defaults.agent
    return {
        pod.uid: order
        for pod, report in ([] if draft.status.stand_down else agent_versions.outdated(draft))
        if (order := Order(uid, report.boot, report.epoch, update_to=wanted)).is_news_to(report)
    }


def _old_agents_will_do(draft: Draft) -> bool:
    """The runtimes of one epoch talk to each other, so all of them must be of one release."""
    if draft.is_spare or len({report.agent for _, report in agent_versions.latest_reports(draft)}) > 1:
        return False
    run = queue.next_run(draft)
    return run is None or not fields_that_need_a_current_agent(run.spec)
