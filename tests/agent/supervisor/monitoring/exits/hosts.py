"""Real agents that are the hosts of one slice, and the real operator's verdict on what they report."""

import json
import socket
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

from tests.agent.pod import CHIPS, Pod
from tests.cluster.tenant import until
from tpusystem.model import wire
from tpusystem.model.orders import Launch, Order

ROOT = Path(__file__).parents[5]


class Host(Pod):
    launch = None

    def begin_epoch(self, program=None):
        report = self.wait()
        self._order(Order("system", report.boot, report.epoch + 1, self.launch, program))

    @property
    def report(self):
        return self.wait()


@dataclass(frozen=True)
class Outcome:
    status: SimpleNamespace
    output: list[list[str]]
    """Each host's."""

    def __repr__(self):
        return f"{self.status.phase}: {self.status.message}\n{self.status.warning}\n{self.output}"


def submit(hosts, *command, **fields):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        coordinator = f"127.0.0.1:{listener.getsockname()[1]}"
    addresses = wire.pack_hosts(["127.0.0.1"] * len(hosts))
    for rank, host in enumerate(hosts):
        chips = CHIPS | {"coordinates": [[rank, 0, 0, 0]]}
        host.launch = Launch(rank, len(hosts), 0, 1, rank, addresses, coordinator, 1, 120, 5, chips)
        host.submit(*command, **fields)


def outcome(hosts):
    """As the operator does, it stops the rest when one has failed by itself."""

    def is_decided():
        reports = [host.report for host in hosts]
        return all(r.ended for r in reports) or any(r.fault and r.fault.evidence for r in reports)

    until(is_decided, lambda: "\n".join(host.log() for host in hosts))
    for host in hosts:
        host.stop(5)
    results = [host.result() for host in hosts]
    return Outcome(_verdict_on([one.report for one in results]), [one.out + one.err for one in results])


def run(hosts, *command, **fields):
    submit(hosts, *command, **fields)
    return outcome(hosts)


def _verdict_on(reports):
    if sys.version_info >= (3, 11):
        from tests.agent.supervisor.monitoring.exits.verdict import status_after

        status = status_after(wire.encode(reports))
    else:
        # Only the agent supports this Python.
        command = [ROOT / ".venv/bin/python", "-m", "tests.agent.supervisor.monitoring.exits.verdict"]
        status = subprocess.check_output(command, cwd=ROOT, input=wire.encode(reports))
    return json.loads(status, object_hook=lambda fields: SimpleNamespace(**fields))
