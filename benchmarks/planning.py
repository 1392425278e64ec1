"""How long it takes to plan the replicas of the largest slice: tpu7x 16x24x24, with 18,432 devices."""

from __future__ import annotations

import json
import statistics
import time
from typing import Any

from tpusystem.model.replication import Replication, plan_replication
from tpusystem.model.shape import resolve_shape
from tpusystem.model.topology import Topology

SPECS: dict[str, dict[str, Any]] = {
    "host_order": {},
    "per_core": {"coresPerReplica": 1, "inputMode": "PerCore"},
    "2_cores": {"coresPerReplica": 2},
    "16_cores": {"coresPerReplica": 16},
}


def measure(repeats: int = 5) -> dict[str, Any]:
    """Median seconds from a spec to the status and the full assignment. `seconds` is the slowest case."""
    shape = resolve_shape("tpu7x", "16x24x24")

    def once(spec: dict[str, Any]) -> float:
        started = time.perf_counter()
        replication = Replication.from_spec({**spec, "trainBatchSize": 8 * shape.devices})
        plan = plan_replication(replication, Topology.expected(shape))
        plan.to_status()
        plan.assignment.to_lists()
        return time.perf_counter() - started

    cases = {
        name: round(statistics.median(once(spec) for _ in range(repeats)), 3) for name, spec in SPECS.items()
    }
    return {"devices": shape.devices, "hosts": shape.hosts, "seconds": max(cases.values()), "cases": cases}


if __name__ == "__main__":
    print(json.dumps(measure(), indent=2))
