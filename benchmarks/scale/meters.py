"""Reads what the operator has used from outside it: from the kernel and from the API server."""

from collections import Counter
from pathlib import Path

import psutil
from prometheus_client.parser import text_string_to_metric_families

from benchmarks.cluster import Cluster
from benchmarks.rows import MIB

_WRITES = ("POST", "PUT", "PATCH", "APPLY", "DELETE", "DELETECOLLECTION")


def cpu_seconds(process: psutil.Process) -> float:
    times = process.cpu_times()
    return times.user + times.system


def bytes_written(process: psutil.Process) -> int:
    """Counts what it sent to agents, the API server and its log. uvloop sends by write(2), which counts."""
    return process.io_counters().write_chars


def peak_mib(process: psutil.Process) -> float:
    lines = Path(f"/proc/{process.pid}/status").read_text().splitlines()
    return next(int(line.split()[1]) for line in lines if line.startswith("VmHWM:")) * 1024 / MIB


async def writes(cluster: Cluster) -> Counter[str]:
    """Counts all clients' write requests by resource, including those that failed or changed nothing."""
    lines = (await cluster.text("GET", "/metrics")).splitlines()
    requests = "\n".join(line for line in lines if line.startswith("apiserver_request_total{"))
    counts: Counter[str] = Counter()
    for family in text_string_to_metric_families(requests):
        for sample in family.samples:
            if sample.labels["verb"] in _WRITES:
                resource = f"{sample.labels['resource']}/{sample.labels['subresource']}"
                counts[resource.rstrip("/")] += int(sample.value)
    return counts
