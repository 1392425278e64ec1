"""Explains what a run with a selector and no system is waiting for.

The message leaves out whatever changes as other runs start and end, or each of those would cost a write.
"""

from collections.abc import Mapping

from tpusystem.api.run import TPURun
from tpusystem.model.errors import listed
from tpusystem.model.reports import NEW_PODS
from tpusystem_operator.dispatch.availability import Availability
from tpusystem_operator.facts import fields_that_need_a_current_agent
from tpusystem_operator.reasons import Remark, RunReason

_LONGEST_SELECTOR = 200
_TOO_OLD = "has the agent of an earlier release"
_NO_KEY = "did not match when the run was submitted, and so cannot open its secrets"


def waiting_for_any(run: TPURun) -> Remark:
    sweep = run.spec.sweep
    limit = f" Its sweep may have {sweep.max_parallel:,} at once." if sweep and sweep.max_parallel else ""
    return Remark(RunReason.BEHIND, f"It waits for a free system{_with_labels(run)}.{limit}")


def why_it_waits(run: TPURun, systems: Mapping[str, Availability]) -> Remark:
    selector, obstacles = run.spec.system_selector, {}
    for name, system in systems.items():
        if selector and selector.matches(system.labels):
            if not run.spec.can_open_secrets_on(name):
                obstacles[name] = _NO_KEY
            elif not system.could_have(run.spec.min_slices):
                obstacles[name] = "has fewer slices than minSlices" if system.can_shrink else "is under Kueue"
            elif system.obstacle or (system.has_old_agents and fields_that_need_a_current_agent(run.spec)):
                obstacles[name] = system.obstacle or _TOO_OLD
            else:
                return waiting_for_any(run)
    if not obstacles:
        message = f"There is no TPUSystem{_with_labels(run)} in this namespace. The run waits for one."
        return Remark(RunReason.SYSTEM_NOT_FOUND, message)
    causes = listed((f"{name} {obstacle}" for name, obstacle in sorted(obstacles.items())), limit=3)
    advice = NEW_PODS if _TOO_OLD in obstacles.values() else "`kubectl tpu status` says more."
    advice = "Submit it again." if _NO_KEY in obstacles.values() else advice
    message = f"No system{_with_labels(run)} can take the run: {causes}. {advice}"
    return Remark(RunReason.SYSTEM_NOT_READY, message)


def _with_labels(run: TPURun) -> str:
    text = str(run.spec.system_selector or "")
    shown = text if len(text) <= _LONGEST_SELECTOR else f"{text[:_LONGEST_SELECTOR]}..."
    return f" with the labels {shown}" if text else ""
