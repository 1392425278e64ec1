"""Has the operator ask every worker how its program is doing. One answer serves both `why` and `top`."""

import secrets
from contextlib import suppress
from itertools import islice

from tpusystem.api.run import RunPhase, RunStatus, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import Phase
from tpusystem.api.watching import Survey
from tpusystem.client.diagnostics.explanation import (
    Explanation,
    from_run,
    from_survey,
    from_system,
    is_stopping,
)
from tpusystem.client.errors import Conflict, NotFound, WaitTimeout
from tpusystem.client.kube.kinds import SYSTEMS
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Server
from tpusystem.client.kube.watch import watch
from tpusystem.client.runs.run import Run, situation
from tpusystem.client.runs.submission import Runs
from tpusystem.client.systems.lifecycle import Systems
from tpusystem.client.systems.status import require_workers
from tpusystem.model import labels

SURVEY_SECONDS = 30


class SystemSurvey(Survey):
    system: str


class Surveys:
    def __init__(self, server: Server, namespace: str, systems: Systems, runs: Runs) -> None:
        self._server = server
        self._namespace = namespace
        self._systems = systems
        self._runs = runs

    def why(self, name: str, timeout: float | None) -> Explanation:
        if run := self._runs.find(name):
            return self._explain_run(run, timeout)
        system = self._system(name)
        is_held_up = system.status.phase is not Phase.READY or system.status.holds("UpdatePending")
        if is_held_up and not system.status.active_run:
            return from_system(system)
        try:
            survey = self._ask(name, timeout)
        except Conflict:  # The system has lost its workers meanwhile.
            return from_system(self._system(name))
        if survey.run and (run := self._runs.find(survey.run)):
            return _explain(run, survey)
        return from_survey(name, survey, None)

    def top(self, name: str, timeout: float | None) -> SystemSurvey:
        run = self._runs.find(name)
        if run is None:
            return self.of_system(self._system(name), timeout)
        status = parse(TPURun, run.resource).status
        if status.phase is RunPhase.RUNNING:
            survey = self._ask(run.system, timeout)
            if survey.run == name:
                return survey
            status = run.status()
        command = f"kubectl tpu top {run.system}".rstrip()
        raise Conflict(f"TPURun {name} is not on the workers; `{command}` shows what is. {situation(status)}")

    def of_system(self, system: TPUSystem, timeout: float | None) -> SystemSurvey:
        require_workers(system)
        return self._ask(system.metadata.name, timeout)

    def _explain_run(self, run: Run, timeout: float | None) -> Explanation:
        survey, status = None, parse(TPURun, run.resource).status
        if status.phase is RunPhase.RUNNING and not is_stopping(status):
            with suppress(Conflict, NotFound):  # The system is gone, and the run's status will say so.
                survey = self._ask(run.system, timeout)
            run.status()
        return _explain(run, survey)

    def _system(self, name: str) -> TPUSystem:
        if resource := self._systems.find(name):
            return parse(TPUSystem, resource)
        raise self._runs.missing(name)

    def _ask(self, name: str, timeout: float | None) -> SystemSurvey:
        """The patch returns only metadata, because a system of thousands of hosts is half a megabyte."""
        request = secrets.token_hex(8)
        change = {"metadata": {"annotations": {labels.SURVEY_REQUEST: request}}}
        asked = self._server.patch(SYSTEMS.path(self._namespace, name), change, metadata_only=True)
        for resource in islice(watch(self._server, SYSTEMS, asked, timeout), 1, None):
            system = parse(TPUSystem, resource)
            # Someone else's later request replaces ours, and its answer serves as well.
            requests = request, system.metadata.annotations.get(labels.SURVEY_REQUEST)
            if (survey := system.status.survey) and survey.request in requests:
                return SystemSurvey(system=name, **dict(survey))
            require_workers(system)
        raise WaitTimeout(
            f"Waited {timeout:g} s for the operator to ask the workers of TPUSystem {name}. An operator "
            "older than this client never answers. `kubectl tpu doctor` shows which one runs, if any."
        )


def _explain(run: Run, survey: Survey | None) -> Explanation:
    parsed = parse(TPURun, run.resource)
    if survey and survey.run == run.name and not _says_more(parsed.status, survey):
        return from_survey(run.system, survey, parsed.status)
    explanation = from_run(parsed)
    if parsed.status.phase is RunPhase.QUEUED:
        return explanation.model_copy(update={"message": run.explain(parsed.status).partition(": ")[2]})
    return explanation


def _says_more(status: RunStatus, survey: Survey) -> bool:
    """Whether status explains more than the survey: the attempt has since ended, or has yet to begin."""
    if status.phase is not RunPhase.RUNNING or is_stopping(status):
        return True
    return status.reason in ("Starting", "Paused") and not survey.diagnosis
