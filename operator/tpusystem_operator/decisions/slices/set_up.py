"""The program that sets a spare up, so that taking over waits for no download, no pip and no import."""

from dataclasses import replace

from tpusystem.api.run import Start
from tpusystem.model import labels
from tpusystem.model.orders import Program
from tpusystem_operator.decisions.runs.program import program_of
from tpusystem_operator.decisions.state import agent_versions
from tpusystem_operator.decisions.state.draft import Draft


def program_for(draft: Draft) -> Program | None:
    """Its `uid` is a hash of what it needs, so that runs with the same needs share one set-up."""
    run = draft.active_run
    if run is None or not draft.status.spares or agent_versions.cannot_update(draft):
        return None
    imports = _first_imports(draft) if run.spec.start is Start.PRIMED else ""
    if not (run.spec.archive or run.spec.requirements or run.spec.setup or imports):
        return None
    program = program_of(draft, run)
    needs: list[object] = [program.archive, program.working_dir, sorted(program.files.items())]
    if program.requirements or program.setup:
        needs += [program.requirements, program.setup, program.setup_inputs, program.owner]
        needs += [sorted(program.env.items()), program.secrets, program.own_secrets]
        needs += [program.secrets_version] if program.secrets else []
    needs += [imports] if imports else []
    return replace(
        program,
        uid=labels.digest(repr(needs), 16),
        attempt=0,
        set_up_only=True,
        warm=True,
        primed=False,
        first_imports=imports,
        # It must write nothing where the run's own workers do, and wait for nobody.
        runs_folder=None,
        earlier_outputs=None,
        output_rank=0,
        stdin=False,
        terminal=False,
        session=None,
        stall_seconds=None,
        hang_seconds=None,
    )


def _first_imports(draft: Draft) -> str:
    pods = (slot.pod for slot in draft.slots if slot.pod and slot.worker_id == 0)
    reports = filter(None, (draft.snapshot.reports.get(pod.uid) for pod in pods))
    return next(filter(None, (last.report.first_imports for last in reports)), "")
