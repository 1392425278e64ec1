"""Turns a run into the program that an order gives to the agents."""

from typing import Any

from tpusystem.api.resuming import Resumes
from tpusystem.api.run import Start, Stdin, TPURun
from tpusystem.model import labels
from tpusystem.model.orders import EarlierOutputs, Input, Program, Serve
from tpusystem_operator.decisions.runs import attempts, files, held_outputs, sessions
from tpusystem_operator.decisions.state import agent_versions
from tpusystem_operator.decisions.state.draft import Draft


def program_of(draft: Draft, run: TPURun) -> Program:
    spec, storage = run.spec, draft.status_of(run).storage
    version = draft.system.metadata.annotations.get(labels.SECRETS_VERSION, "")
    name, own = draft.system.metadata.name, spec.own_secrets
    resumes, leader = draft.status_of(run).resumes, attempts.output_rank(draft, run)
    return Program(
        name=run.metadata.name,
        uid=run.metadata.uid,
        attempt=draft.status_of(run).attempt,
        command=spec.command,
        warm=spec.start is Start.WARM,
        # An older agent's interpreter would carry one run's settings and secrets into the next.
        primed=spec.start is Start.PRIMED and not agent_versions.cannot_update(draft),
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
        output_rank=leader,
        ranks_with_files=f"{files.ranks_with_files(draft, run):x}",
        requirements=spec.requirements,
        uv_options=spec.uv_options or (),
        large_files=bool(spec.large_files),
        setup=spec.setup or (),
        setup_inputs=spec.setup_inputs or (),
        owner=spec.owner or "",
        download=spec.download or (),
        released_outputs=held_outputs.releasable(draft),
        secrets=spec.secrets or (),
        own_secrets=own.for_system(name) if own and name in own.systems else None,
        secrets_version=int(version[:18]) if version.isdecimal() else 0,
        stdin=spec.stdin is not None,
        terminal=spec.stdin is Stdin.TERMINAL,
        post_mortem=bool(spec.post_mortem),
        session=sessions.terms(run),
        inherited_name=resumes.first.name if resumes else None,
        earlier_outputs=_earlier_outputs(resumes) if resumes else None,
        ignored_findings=tuple(reason.value for reason in spec.ignored_findings),
        inputs=tuple(
            Input(one.name, one.run.name, one.run.uid, one.in_storage, one.output_workers or "")
            for one in draft.status_of(run).after or ()
            if one.run
        ),
        serve=Serve(spec.serve.port, spec.serve.readiness_path) if spec.serve else None,
        leader_address=draft.workers[leader].address if draft.workers else "",
    )


def _earlier_outputs(resumes: Resumes) -> EarlierOutputs | None:
    if (run := resumes.outputs_of) is None:
        return None
    return EarlierOutputs(run.name, run.uid, resumes.in_storage, resumes.ranks_with_files or "0")


def _context(draft: Draft) -> dict[str, Any]:
    replication = draft.spec.replication
    context = {"replication": replication.to_resource() if replication else None, "simulated": None}
    if draft.status.simulated:
        # Real devices know their own place. CPU devices are told the places that were verified.
        places = sorted(
            (worker.process_index or 0, slice_index, *(worker.origin or ()))
            for slice_index, entry in enumerate(draft.slices)
            for worker in entry.workers or ()
        )
        origins = [place[1:] for place in places]
        context["simulated"] = draft.size.to_resource() | {"origins": origins}
    return context
