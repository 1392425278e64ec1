"""The real operator's verdict on the last reports of a run's workers. Both travel as JSON."""

import json
import sys
from dataclasses import replace

from tests.operator.simulation.world import ready
from tpusystem.model import wire
from tpusystem.model.reports import Report

_TOPOLOGIES = {1: "2x2", 2: "2x4"}


def status_after(encoded):
    reports = [wire.decode(Report, report) for report in json.loads(encoded)]
    world = ready(_TOPOLOGIES[len(reports)]).submit("train").settle()
    for worker, report in enumerate(reports):
        processes = world.agent(worker).running
        attempt = replace(report.attempt, uid=processes.program.uid)
        processes.end(attempt=attempt, fault=report.fault, record=report.record)
    return world.after(4).runs["train"].status.model_dump_json(by_alias=False)


if __name__ == "__main__":
    print(status_after(sys.stdin.read()))
