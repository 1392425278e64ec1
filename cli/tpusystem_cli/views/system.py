"""Systems as a list, and one system on about a screen however many hosts it has."""

from collections.abc import Iterator, Sequence

from tpusystem.api.common import Culprit
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import CheckResult, Failure, SystemStatus, Worker
from tpusystem.client.diagnostics.explanation import author_of_output
from tpusystem.client.systems.status import UNSEEN, is_current, situation
from tpusystem.model.errors import listed
from tpusystem.model.run_folders import worker_name
from tpusystem_cli.console import terminal
from tpusystem_cli.console.terminal import Cell, Styled, age, say, table
from tpusystem_cli.views.phases import phase_cell
from tpusystem_cli.views.spares import show_spares
from tpusystem_cli.views.topology import replication_rows, shape_name, size, topology_rows

SHOWN_WORKERS = 16

_BRIEF_FACTS = ("State", "Outputs", "Shape", "Size", "Run")


def show_systems(systems: Sequence[TPUSystem], with_namespace: bool) -> None:
    first = 0 if with_namespace else 1
    headings = ["NAMESPACE", "NAME", "ACCELERATOR", "TOPOLOGY", "HOSTS", "PHASE", "RUN", "AGE", "NOTE"]
    table((_row(system)[first:] for system in systems), headings[first:])


def _row(system: TPUSystem) -> list[Cell]:
    status, shape, spares = system.status, system.status.shape or system.spec, system.spec.spare_slices
    settled = is_current(system) and status.holds("Ready") and not status.holds("UpdatePending")
    return [
        system.metadata.namespace,
        system.metadata.name,
        shape.accelerator,
        (shape.topology or "-")
        + (f"*{shape.slices}" if shape.slices > 1 else "")
        + (f"+{spares}" if spares else ""),
        status.hosts_ready or "-",
        phase_cell(status.phase),
        status.active_run.name if status.active_run else "-",
        age(system.metadata.creation_timestamp),
        health_problem(status) or "" if settled else state_of(system),
    ]


def summary(system: TPUSystem) -> str:
    """One sentence about a system that has passed its checks."""
    status = system.status
    if not (status.phase and status.shape and status.topology):
        return situation(system)
    simulated = " The chips are simulated by CPU devices." if status.simulated else ""
    trouble = f" But it is not healthy. {problem}" if (problem := health_problem(status)) else ""
    return (
        f"TPUSystem {system.metadata.name} is {status.phase.value}: "
        f"{shape_name(status.shape)}, {size(status.topology)}.{simulated}{trouble}"
    )


def show_system(system: TPUSystem, all_workers: bool = False) -> None:
    status = system.status
    say(Styled(f"TPUSystem {system.metadata.name}", bold=True), "  ", phase_cell(status.phase))
    table(facts_of(system), indent="  ")
    show_spares(status)
    _show_workers(status, all_workers)
    if status.checks:
        say()
        show_checks(status)
    if status.last_failure:
        say()
        _show_failure(status.last_failure, status)


def is_sound(system: TPUSystem) -> bool:
    """Whether its workers and checks would tell a reader nothing."""
    status, failure = system.status, system.status.last_failure
    has_recovered = failure is None or status.verified_epoch > failure.epoch
    checks_are_plain = all(check.passed and not check.stragglers for check in status.checks or ())
    is_settled = is_current(system) and status.holds("Ready") and not health_problem(status)
    return is_settled and has_recovered and checks_are_plain


def show_briefly(system: TPUSystem) -> None:
    """For a sound system, above its run."""
    status = system.status
    say(Styled(f"TPUSystem {system.metadata.name}", bold=True), "  ", phase_cell(status.phase))
    facts = [(name, text) for name, text in facts_of(system) if name in _BRIEF_FACTS]
    if failure := status.last_failure:
        facts.append(("Last failure", f"{failure.reason}, {age(failure.time)} ago, since recovered"))
    table(facts, indent="  ")
    show_spares(status)


def show_checks(status: SystemStatus) -> None:
    def rate(check: CheckResult, value: float | None) -> str:
        return "-" if value is None else f"{value:,g} {check.unit or ''}"

    rows: list[list[Cell]] = [
        [
            check.name,
            Styled("passed", "green") if check.passed else Styled("FAILED", "red"),
            rate(check, check.median),
            rate(check, check.lowest),
            Styled(listed(_named(culprit, status) for culprit in check.stragglers or ()) or "-"),
        ]
        for check in status.checks or ()
    ]
    table(rows, ["CHECK", "RESULT", "MEDIAN", "LOWEST", "STRAGGLERS"])


def state_of(system: TPUSystem) -> str:
    sentence = situation(system)
    return sentence if sentence == UNSEEN else sentence.partition(": ")[2]


def health_problem(status: SystemStatus) -> str | None:
    healthy = status.condition("Healthy")
    return healthy.message if healthy and healthy.status == "False" else None


def facts_of(system: TPUSystem) -> Iterator[tuple[Cell, Cell]]:
    status = system.status
    yield "State", state_of(system)
    if (trouble := health_problem(status)) and trouble != state_of(system):
        yield "Health", Styled(trouble, "yellow")
    if (held := status.held_outputs) and not (held.message and held.message in state_of(system)):
        yield "Outputs", Styled(held.message or held.describe(system.metadata.name), "yellow")
    if status.shape:
        yield "Shape", shape_name(status.shape) + (", simulated by CPU devices" if status.simulated else "")
    if status.topology:
        yield from topology_rows(status.topology)
    if status.replication:
        yield from replication_rows(status.replication)
    pools = dict.fromkeys(pool for entry in status.slices or () for pool in entry.node_pools or ())
    run = status.active_run
    optional = {
        "Hosts ready": status.hosts_ready,
        "Node pools": listed(pools),
        "Slices": listed(f"{one.name} ({one.state or 'not created yet'})" for one in status.dynamic_slices),
        "Suspects": listed(status.suspects or ()),
        "Deep check": _deep_check(status),
        "Image": status.pods and status.pods.image,
        "Epoch": status.epoch and str(status.epoch),
        "Run": run and f"{run.name}, attempt {run.attempt}",
        "Idle for": status.idle_since and age(status.idle_since),
    }
    yield from ((name, str(value)) for name, value in optional.items() if value)


def _deep_check(status: SystemStatus) -> str | None:
    if order := status.launch and status.launch.deep_check:
        return f"Under way for {age(order.time)}. It runs its steps for {order.seconds:,} s."
    if (last := status.deep_check) is None:
        return None
    named = {one.host.node for one in last.wrong_chips or ()}
    nodes = {worker.node for entry in status.slices or () for worker in entry.workers or ()}
    has_left = named and nodes and named.isdisjoint(nodes)
    moved = " The system has since left that hardware." if has_left else ""
    return f"{age(last.time)} ago. {last.message}{moved}"


def _show_workers(status: SystemStatus, all_workers: bool) -> None:
    slices = status.slices or ()
    workers = {
        (index, worker.id): worker for index, entry in enumerate(slices) for worker in entry.workers or ()
    }
    if not workers:
        return
    remarks = _remarks(status, workers)
    # Workers with a remark are chosen first, so that a culprit is never hidden.
    chosen = sorted(
        sorted(workers, key=lambda key: key not in remarks)[: None if all_workers else SHOWN_WORKERS]
    )
    rows: list[list[Cell]] = [
        [
            worker_name(*key, len(slices)),
            "-" if workers[key].process_index is None else str(workers[key].process_index),
            ",".join(map(str, workers[key].origin or "-")),
            workers[key].node,
            workers[key].pod,
            workers[key].address,
            Styled(remarks.get(key, ""), "yellow"),
        ]
        for key in chosen
    ]
    say()
    table(rows, ["WORKER", "PROCESS", "ORIGIN", "NODE", "POD", "ADDRESS", "NOTE" if remarks else ""])
    if hidden := len(workers) - len(chosen):
        say(f"... and {hidden:,} more. --all-workers lists them.")


def _remarks(status: SystemStatus, workers: dict[tuple[int, int], Worker]) -> dict[tuple[int, int], str]:
    blamed = [(culprit, "slow") for check in status.checks or () for culprit in check.stragglers or ()]
    if failure := status.last_failure:
        blamed += [(culprit, f"{failure.reason} in epoch {failure.epoch}") for culprit in failure.culprits]
    return {
        (culprit.slice, culprit.worker): remark
        for culprit, remark in blamed
        # After a move, the worker of that id is another machine.
        if (worker := workers.get((culprit.slice, culprit.worker))) and culprit.node in (None, worker.node)
    }


def _named(culprit: Culprit, status: SystemStatus) -> str:
    name = worker_name(culprit.slice, culprit.worker, status.shape.slices if status.shape else 1)
    return f"worker {name}" + (f" (node {culprit.node})" if culprit.node else "")


def _show_failure(failure: Failure, status: SystemStatus) -> None:
    recovered = status.verified_epoch > failure.epoch
    when = f" in epoch {failure.epoch}, {age(failure.time)} ago" + (", since recovered" if recovered else "")
    say(Styled("Last failure: ", bold=True), Styled(failure.reason, "yellow" if recovered else "red"), when)
    culprits = listed(_named(culprit, status) for culprit in failure.culprits)
    table([("Cause", failure.message), ("At fault", culprits or "no single worker stands out")], indent="  ")
    # Of several culprits, the output and the stack are the first one's.
    first = f" of {_named(failure.culprits[0], status)}" if failure.culprits else ""
    output = f"The last output{first}" if author_of_output(failure) else "Output"
    for title, text in ((output, failure.output), (f"The stack{first}", failure.stack)):
        if text:
            say(f"  {title}:\n", terminal.quote(text))
