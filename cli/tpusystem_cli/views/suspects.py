"""TPUSuspects as a list, and one as a report that can be sent to Google's support as it is."""

from collections.abc import Sequence

from tpusystem.api.common import rfc3339
from tpusystem.api.suspect import Evidence, HardwareKind, SuspectState, TPUSuspect, Witness
from tpusystem.model import cubes, labels
from tpusystem_cli.console.terminal import Cell, Styled, age, count, say, table

_COLOURS = {SuspectState.SUSPECTED: "yellow", SuspectState.CONFIRMED: "red", SuspectState.CLEARED: "green"}
_IDS = {
    HardwareKind.NODE: f"{labels.PHYSICAL_HOST}, or else the partition's, the instance's or the node's id",
    HardwareKind.POOL: "a hash of its machines' ids",
    HardwareKind.CUBE: cubes.id_label(cubes.CUBE),
}
_WITNESSES = {
    Witness.CLUSTER: "Kubernetes or GKE",
    Witness.CHECKS: "hardware checks",
    Witness.RUN: "a workload",
}


def show_suspects(records: Sequence[TPUSuspect]) -> None:
    table(map(_row, records), ["NAME", "KIND", "LOCATION", "STATE", "FAILURES", "TEAMS", "LAST"])


def suspect_as_data(record: TPUSuspect) -> dict[str, object]:
    data = record.to_resource()
    del data["metadata"]["namespace"]  # A record belongs to the whole cluster.
    return data


def show_report(record: TPUSuspect) -> None:
    spec, status = record.spec, record.status
    say(Styled(f"TPU hardware report: {spec.kind.value.lower()} {status.location or spec.id}", bold=True))
    facts: list[tuple[Cell, Cell]] = [
        ("Record", record.metadata.name),
        ("State", Styled(record.state.value, _COLOURS[record.state])),
        ("Hardware id", f"{spec.id} ({_IDS[spec.kind]})"),
        ("Failures", f"{status.failures}, from the workloads of {count(status.teams, 'team')}"),
    ]
    if status.gone:
        facts.append(("Location", "It is no longer in the cluster. Another machine may have its name."))
    times = {"Cleared at": status.cleared_at, "Kept until": status.expires_at}
    table([*facts, *((name, _utc(time)) for name, time in times.items() if time)], indent="  ")
    if status.evidence:
        say()
        table(
            map(_evidence, status.evidence),
            ["TIME (UTC)", "LOCATION", "FAILURE", "SEEN BY", "TEAM", "DETAIL"],
        )


def _row(record: TPUSuspect) -> list[Cell]:
    status = record.status
    last = status.evidence[-1] if status.evidence else None
    return [
        record.metadata.name,
        record.spec.kind.value,
        (status.location or "-") + " (gone)" * bool(status.gone),
        Styled(record.state.value, _COLOURS[record.state]),
        str(status.failures),
        str(status.teams),
        f"{last.reason}, {age(last.time)} ago" if last else "-",
    ]


def _evidence(one: Evidence) -> list[Cell]:
    shared = f"The blame is shared among {one.among}." if one.among > 1 else None
    detail = " ".join(filter(None, [one.detail, shared])) or "-"
    return [_utc(one.time), one.location, one.reason, _WITNESSES[one.witness], one.team, detail]


def _utc(time: float) -> str:
    return f"{rfc3339(time)[:19]}Z"
