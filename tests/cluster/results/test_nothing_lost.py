"""Whatever else happens on a system, every byte that a run wrote to its output folder can be fetched.

A history has the events below in an order, and with sizes, that its seed chooses.
TPUSYSTEM_TEST_SEEDS=20 searches further.
"""

import itertools
import os
import random
import signal
from pathlib import Path

import pytest

from tests.cluster.replicas import kill_leader
from tests.cluster.results.outputs import WORKERS, WRITER, digests_in, digests_written_by
from tests.cluster.tenant import until, workers

SEEDS = int(os.environ.get("TPUSYSTEM_TEST_SEEDS", "2"))
SMALL, MEDIUM, LARGE = 100, 100_000, 3 << 20
# A tenth of this is kept of earlier runs, which is less than two large outputs.
DISK = {"name": "worker", "resources": {"limits": {"ephemeral-storage": "56Mi"}}}


class History:
    def __init__(self, tenant, folder, seed, storage):
        self.tenant, self.folder, self.storage = tenant, folder, storage
        self.random = random.Random(f"{seed}/{bool(storage)}")
        self.unfetched, self.expiring = {}, set()
        self._numbers = itertools.count()
        self.code = folder / "code"
        self.code.mkdir()
        (self.code / "write.py").write_text(WRITER)

    def submit(self, *flags, size=None, ending="exit", where=("demo", "--detach"), check=True):
        name, size = f"run-{next(self._numbers)}", size or self.random.choice([SMALL, MEDIUM, LARGE])
        command = ("--", "python", "write.py", str(size), ending)
        self.said = self.tenant.tpu(
            "run", *where, "--name", name, *flags, *command, cwd=self.code, check=check
        )
        self.unfetched[name] = size
        return name

    def waiting_run(self, *flags):
        name = self.submit("--grace-period=0", *flags, size=LARGE, ending="wait")
        self.tenant.wait_for_output("demo", f"{name} has written", WORKERS)
        return name

    def succeeds(self, name, attempts=1):
        status = self.tenant.finished(name)
        assert (status["phase"], status["attempt"]) == ("Succeeded", attempts), status

    def sweep(self):
        size = self.random.choice([SMALL, MEDIUM])
        flags = ("--name=sweep", "--sweep=n=0..6", "--env=N={n}")
        self.tenant.tpu("run", "demo", *flags, "--", "python", "write.py", str(size), "exit", cwd=self.code)
        runs = self.tenant.list("tpuruns", "-l", "tpusystem.dev/sweep=sweep")
        assert len(runs) == 7
        self.unfetched |= {run["metadata"]["name"]: size for run in runs}

    def preemption(self):
        name = self.waiting_run("--preemptible")
        for urgent in [self.submit("--priority=1", size=size) for size in (LARGE, None)]:
            self.succeeds(urgent)
        assert self.tenant.finished(name)["attempt"] > 1

    def container_restart(self):
        name = self.waiting_run()
        pod = self.random.choice(workers(self.tenant.status("demo")))["pod"]
        os.kill(self.tenant.pids(pod)[0], signal.SIGKILL)
        self.succeeds(name, attempts=2)

    def operator_kill(self):
        name = self.submit()
        kill_leader(self.tenant.sandbox)
        self.succeeds(name)

    def time_to_live(self):
        name = self.submit("--ttl=0")
        self.expiring.add(name)
        if self.storage:
            until(lambda: not self.exists("tpur", name))
        else:
            self.tenant.wait(name, lambda status: "retained" in status, "tpur")

    def idling(self):
        self.tenant.edit("demo", idleShutdownSeconds=0)
        self.tenant.wait(
            "demo", lambda s: s["phase"] == "Shutdown" or s.get("heldOutputs", {}).get("message")
        )
        self.tenant.edit("demo", idleShutdownSeconds=None)

    def shutdown(self):
        self.tenant.ready("demo")
        said = self.tenant.tpu("shutdown", "demo", check=False)
        if said.returncode:
            assert "--discard" in said.stderr and not self.storage, said.stderr
        else:
            self.tenant.tpu("init", "demo")

    def system_of_its_own(self):
        where = ("once", "--rm", "--accelerator=v5e", "--topology=2x4")
        name = self.submit(where=where, check=False)
        stays = not self.storage and self.unfetched[name] > SMALL
        assert (self.said.returncode, "once stays" in self.said.stderr) == (int(stays), stays), (
            self.said.stderr
        )

    def fetch_some(self):
        for name in self.random.sample(sorted(self.unfetched), len(self.unfetched) // 2):
            self.fetch(name)

    def fetch(self, name):
        if self.storage and name in self.expiring:
            [copy] = Path(self.storage).glob(f"{name}-????????/output")
        else:
            self.tenant.tpu("cp", f"{name}:", copy := self.folder / name)
        assert digests_in(copy) == digests_written_by(name, self.unfetched.pop(name))

    def exists(self, kind, name):
        return self.tenant.kubectl("get", kind, name, check=False).returncode == 0


EVENTS = (
    History.sweep,
    History.preemption,
    History.container_restart,
    History.operator_kill,
    History.time_to_live,
    History.idling,
    History.shutdown,
    History.system_of_its_own,
    History.fetch_some,
)
CASES = [
    pytest.param(False, 0, (History.container_restart, History.time_to_live, History.idling), id="small"),
    pytest.param(True, 0, (History.time_to_live, History.shutdown), id="small-with-storage"),
    *(
        pytest.param(has_storage, seed, EVENTS, id=f"{name}-{seed}", marks=pytest.mark.long)
        for has_storage, name in ((False, "whole"), (True, "whole-with-storage"))
        for seed in range(SEEDS)
    ),
]


@pytest.mark.parametrize(("has_storage", "seed", "events"), CASES)
def test_every_byte_of_every_output_can_be_fetched(tenant, tmp_path, has_storage, seed, events):
    history = History(tenant, tmp_path, seed, has_storage and tenant.add_storage())
    for _ in range(2):
        tenant.add_pool("v5e:2x4")
    tenant.system("demo", template={"spec": {"containers": [DISK]}})
    history.succeeds(history.submit(size=LARGE))

    for event in history.random.sample(events, len(events)):
        print(event.__name__)
        event(history)
    for name in list(history.unfetched):
        history.fetch(name)

    # What has waited for the fetch now happens, and nothing stands in a shutdown's way.
    until(
        lambda: (
            not (history.exists("tpus", "once") or any(history.exists("tpur", n) for n in history.expiring))
        )
    )
    tenant.tpu("shutdown", "demo")
    assert "OutputsLost" not in {event["reason"] for event in tenant.list("events")}
