"""What can be done to a run. Each action that changes it asks first."""

import shlex
from collections.abc import Callable

from flask import Blueprint, redirect, render_template, request, url_for
from werkzeug.wrappers import Response

from tpusystem.api.common import INT32_MAX
from tpusystem.api.run import RunPhase, TPURun
from tpusystem.client.errors import Conflict
from tpusystem.client.kube.parsing import parse
from tpusystem.client.pod_exec import profiles
from tpusystem.client.runs.run import Run
from tpusystem.client.systems.workers import Selection
from tpusystem.model.errors import InvalidSpec
from tpusystem_cli.dashboard.pages.context import cluster, namespace, run_named
from tpusystem_cli.dashboard.pages.outputs import as_shown, local_folder
from tpusystem_cli.dashboard.state.jobs import Job

_RULE = "/runs/<name>/<any(cancel, resume, priority, profile, stacks):action>"


def add_routes(pages: Blueprint) -> None:
    pages.add_url_rule(_RULE, "ask", _ask)
    pages.add_url_rule(_RULE, "act", _act, methods=["POST"])


def open_to(run: TPURun) -> list[str]:
    status, spec = run.status, run.spec
    is_going = not (status.finished or spec.cancel)
    has_stopped = status.phase in (RunPhase.FAILED, RunPhase.CANCELLED)
    possible = {
        "stacks": status.phase is RunPhase.RUNNING,
        "profile": status.phase is RunPhase.RUNNING,
        "priority": is_going,
        "cancel": is_going,
        "resume": has_stopped and not (status.resumed_by or spec.session or spec.stdin),
    }
    return [action for action, is_possible in possible.items() if is_possible]


def _require(action: str, run: TPURun) -> None:
    if action not in open_to(run):
        state = (
            "being cancelled"
            if run.spec.cancel and not run.status.finished
            else (run.status.phase or RunPhase.QUEUED).value
        )
        successor = f", and {run.status.resumed_by.name} has resumed it" if run.status.resumed_by else ""
        raise Conflict(f"TPURun {run.metadata.name} is {state}{successor}. Nothing was done.")


def _ask(name: str, action: str) -> str:
    _require(action, run := run_named(name))
    is_anothers = run.spec.owner not in (None, cluster().user())
    return render_template(
        "ask.html", run=run, action=action, is_anothers=is_anothers, longest=profiles.LONGEST_SECONDS
    )


def _act(name: str, action: str) -> Response:
    run = as_shown(name)
    _require(action, parse(TPURun, run.resource))
    return redirect(_ACTIONS[action](run), 303)


def _cancel(run: Run) -> str:
    run.cancel()
    return url_for("page.run", name=run.name)


def _resume(run: Run) -> str:
    [new] = namespace().client.resume(run)
    namespace().runs.wait_for(new.name)
    return url_for("page.run", name=new.name)


def _priority(run: Run) -> str:
    priority = request.form.get("priority", type=int)
    if priority is None or abs(priority) > INT32_MAX:
        raise InvalidSpec(f"A priority is a whole number from {-INT32_MAX} to {INT32_MAX}.")
    run.set_priority(priority)
    return url_for("page.run", name=run.name)


def _profile(run: Run) -> str:
    seconds, text = request.form.get("seconds", 0.0, type=float), request.form.get("workers", "").strip()
    workers, shown = Selection.parse(text) if text else None, parse(TPURun, run.resource)
    folder = local_folder(shown) / "profiles"

    def work(job: Job) -> None:
        job.saved = profiles.capture(
            run.target(), seconds, folder, workers, lambda text: setattr(job, "progress", text)
        )
        job.progress = f"Open it with: xprof --logdir={shlex.quote(str(folder))}"

    cluster().jobs.start(Job(shown.metadata.uid, "profile", "Profile"), work)
    return url_for("page.run", name=run.name, _anchor="profiles")


def _stacks(run: Run) -> str:
    client = namespace().client

    def work(job: Job) -> None:
        job.stacks = client.stacks(run.system)

    cluster().jobs.start(Job(run.resource["metadata"]["uid"], "stacks", "Stacks"), work)
    return url_for("page.run", name=run.name, _anchor="stacks")


_ACTIONS: dict[str, Callable[[Run], str]] = {
    "cancel": _cancel,
    "resume": _resume,
    "priority": _priority,
    "profile": _profile,
    "stacks": _stacks,
}
