"""The real agent in a process of its own, as the only worker of a stub operator. It needs no cluster."""

import contextlib
import os
import socket
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tests.agent.stub_operator import StubOperator, write_credentials
from tests.cluster.tenant import until
from tpusystem.model import marks, wire
from tpusystem.model.orders import Launch, Order, Program, Stop
from tpusystem.model.reports import Report, Stage

START = """
import sys
from pathlib import Path
from tpusystem.model import wire
from tpusystem_agent.supervisor.disk import leftovers, own_folders
from tpusystem_agent.main import main
folder = Path(sys.argv[1])
wire.WORK, wire.CREDENTIALS = folder / "work", folder / "credentials"
wire.SECRETS = folder / "secrets"
leftovers.SHARED_MEMORY, leftovers.LIBTPU_LOCK = folder / "shm", folder / "libtpu_lockfile"
own_folders.is_own = lambda path: path.is_relative_to(folder.resolve())
sys.path[:] = filter(None, sys.path)
{before_main}
main()
"""
# A pod's root has no capabilities, so permissions bind it too.
AS_IN_A_POD = ["setpriv", "--bounding-set=-all", "--inh-caps=-all"] if os.geteuid() == 0 else []
FIRST_AGENT = "first"
CHIPS = {"deviceKind": "TPU v5 lite", "coordinates": [[0, 0, 0, 0]]}


@dataclass(frozen=True)
class Result:
    report: Report
    out: list[str]
    err: list[str]

    @property
    def exit_code(self):
        return self.report.fault.exit_code if self.report.fault else 0


class Pod:
    def __init__(self, folder, **variables):
        self.folder, self.work, self.credentials = folder, folder / "work", folder / "credentials"
        for name in ("work", "home", "shm", "secrets"):
            (folder / name).mkdir()
        write_credentials(self.credentials)
        self.operator = StubOperator(self.credentials)
        (self.credentials / "endpoint").write_text(self.operator.url)
        self._variables = {wire.POD_UID: "pod", wire.SYSTEM_UID: "system", wire.CPU_DEVICES: "1", **variables}
        self.search_path = f"{Path(sys.executable).parent}:{os.environ['PATH']}"
        self._variables.setdefault("HOME", str(folder / "home"))
        self._variables.setdefault("TPU_LOG_DIR", str(folder / "tpu_logs"))
        self._runs = 0
        self.preload = ()
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with self.operator:
            if self.process:
                self.process.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    self.process.wait(60)
                self.process.kill()
                self.process.wait()

    def start(self, wrapper=AS_IN_A_POD, before_main=""):
        self.operator.reports.clear()
        # Importing JAX sets it, so pytest has it or not according to the tests that were collected.
        inherited = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
        # The last three stand for those of the pod's bootstrap.
        arguments = [self.folder, "agent.zip", FIRST_AGENT, "lib"]
        with (self.folder / "log").open("ab") as log:
            self.process = subprocess.Popen(
                [*wrapper, sys.executable, "-c", START.format(before_main=before_main), *arguments],
                cwd=self.folder / "home",
                env=inherited | self._variables | {"PATH": self.search_path},
                stdout=log,
                stderr=log,
            )
        return self

    def log(self):
        return (self.folder / "log").read_text()

    def wait(self, wanted=lambda _: True):
        """The first report in the ordered epoch that is as wanted, from now on."""

        def probe():
            reports, order = self.operator.reports[-1:], self.operator.order
            current = (r for r in reports if not order or r.boot != order.boot or r.epoch == order.epoch)
            return next(filter(wanted, current), None)

        return until(probe, lambda: f"{self.operator.reports[-1:]}\n{self.log()}")

    def wait_for_output(self, text):
        until(lambda: f"[run-{self._runs}/1] {text}\n" in self.log(), self.log)

    def begin_epoch(self, program=None, **of_the_launch):
        report = self.wait()
        with socket.create_server(("127.0.0.1", 0)) as listener:
            coordinator = f"127.0.0.1:{listener.getsockname()[1]}"
        launch = Launch(0, 1, 0, 1, 0, wire.pack_hosts(["127.0.0.1"]), coordinator, 1, 120, 5, CHIPS)
        launch = replace(launch, preload=self.preload, **of_the_launch)
        self._order(Order("system", report.boot, report.epoch + 1, launch, program))

    def submit(self, *command, **fields):
        self._runs += 1
        program = Program(f"run-{self._runs}", f"uid-{self._runs}", 1, command, **fields)
        if program.warm:
            self.begin_epoch()
            fault = self.wait(lambda report: report.stage is Stage.VERIFIED or report.fault).fault
            assert not fault, fault
            self._order(replace(self.operator.order, program=program))
        else:
            self.begin_epoch(program)

    def order_update(self, digest):
        report = self.wait()
        self._order(Order("system", report.boot, report.epoch, update_to=digest))

    def release(self):
        """Lets a program that starts together with its peers start, unless it has failed by then."""
        self.wait(lambda report: report.ended or (report.attempt and report.attempt.awaits_peers))
        self._order(replace(self.operator.order, all_prepared=True))

    def stop(self, grace_seconds, with_stack=False, peer_is_dead=False):
        self._order(replace(self.operator.order, stop=Stop(grace_seconds, with_stack, peer_is_dead)))

    def result(self):
        report = self.wait(lambda report: report.ended)
        parsed = filter(None, map(marks.parse, self.log().splitlines()))
        lines = [line for line in parsed if line.run == f"run-{self._runs}"]
        out, err = (
            [line.text for line in lines if line.kind is k] for k in (marks.LineKind.OUT, marks.LineKind.ERR)
        )
        return Result(report, out, err)

    def run(self, *command, **fields):
        self.submit(*command, **fields)
        return self.result()

    def _order(self, order):
        self.operator.order = order
        self.operator.ordered.set()
