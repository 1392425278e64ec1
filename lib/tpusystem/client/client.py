"""The client as Python programs use it: `tpusystem.connect()`."""

import os
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tpusystem.api.common import StackGroup
from tpusystem.api.deep_check import DeepCheck
from tpusystem.api.pools import Pool
from tpusystem.api.run import RunPhase, TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.api.system_status import CheckResult
from tpusystem.client.diagnostics import inspection
from tpusystem.client.diagnostics.explanation import Explanation
from tpusystem.client.diagnostics.surveys import SURVEY_SECONDS, Surveys, SystemSurvey
from tpusystem.client.diagnostics.usage import Prices, UsageReport, read_usage
from tpusystem.client.errors import ClusterWarning, NotFound
from tpusystem.client.kube.parsing import parse, parse_each
from tpusystem.client.kube.server import Server
from tpusystem.client.pod_exec import commands, downloading, forwarding, profiles, uploading
from tpusystem.client.runs.arguments import code_to_send, run_fields
from tpusystem.client.runs.command_string import split_command
from tpusystem.client.runs.destination import Labels, as_selector, find_destination
from tpusystem.client.runs.run import Run
from tpusystem.client.runs.submission import Runs
from tpusystem.client.sweeps.launching import Sweeps
from tpusystem.client.sweeps.resubmitting import Resubmitter
from tpusystem.client.sweeps.run_set import RunSet
from tpusystem.client.systems.lifecycle import Systems
from tpusystem.client.systems.pools import read_pools
from tpusystem.client.systems.secrets import Secrets
from tpusystem.client.systems.status import is_live, observed_topology
from tpusystem.client.systems.waiting import Progress
from tpusystem.client.systems.workers import Selection
from tpusystem.client.upload.file_choice import FileChoice, NewCode
from tpusystem.model.orders import IDLE_SECONDS, RECONNECT_SECONDS
from tpusystem.model.topology import Topology
from tpusystem.remote.transfer import Progress as CopyProgress

if TYPE_CHECKING:
    from tpusystem.client.session.session import Session

_TIMEOUT_SECONDS = 900


def _to_submit_again(runs: Run | RunSet, cancelled_too: bool) -> list[Run]:
    if isinstance(runs, Run):
        runs.status()
        return [runs]
    phases = (RunPhase.FAILED, RunPhase.CANCELLED) if cancelled_too else (RunPhase.FAILED,)
    return [run for run in runs.runs() if run.resource["status"].get("phase") in phases]


def _new_code(
    directory: str | os.PathLike[str] | None, include: Iterable[str], exclude: Iterable[str]
) -> NewCode | None:
    return None if directory is None else NewCode(directory, FileChoice.given(include, exclude))


def connect(
    namespace: str | None = None,
    *,
    context: str | None = None,
    kubeconfig: str | os.PathLike[str] | None = None,
) -> "Client":
    """Returns a client for the cluster that kubectl would use.

    In a pod with no kubeconfig, it uses the pod's service account. It needs the same permissions as the
    command line.
    """
    from tpusystem.client.kube.kubeconfig import find_server

    server, default_namespace = find_server(kubeconfig, context)
    return Client(server, namespace or default_namespace)


class Client:
    """One namespace of one cluster. Timeouts are in seconds, and None waits for ever."""

    def __init__(self, server: Server, namespace: str) -> None:
        self.server = server
        self.namespace = namespace
        self.systems = Systems(server, namespace)
        self.runs = Runs(server, namespace, self.systems)
        self.surveys = Surveys(server, namespace, self.systems, self.runs)
        self.sweeps = Sweeps(server, namespace, self.runs)
        self._resubmitter = Resubmitter(server, namespace, self.systems, self.runs)

    def initialize_system(
        self,
        name: str,
        accelerator: str | None = None,
        topology: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        timeout: float | None = _TIMEOUT_SECONDS,
        progress: Progress | None = None,
        discard: bool = False,
        **spec: Any,
    ) -> Topology:
        """Creates a system, waits until it has passed its checks, and returns the topology that it has.

        `spec` takes any other field of a TPUSystem's spec in snake_case, such as `idle_shutdown_seconds=600`
        or `replication={"cores_per_replica": 2}`. `labels` sets the resource's labels, such as a Kueue queue.

        On an existing system, this changes the given fields and initializes it again, with a warning if that
        clears device memory. A change that would replace pods with unfetched outputs needs `discard`.
        """
        fields = {"accelerator": accelerator, "topology": topology, **spec}
        start = self.systems.request_initialize(name, fields, labels, discard)
        return observed_topology(parse(TPUSystem, self.systems.wait_until_ready(start, timeout, progress)))

    def shutdown_system(
        self,
        name: str,
        *,
        force: bool = False,
        discard: bool = False,
        timeout: float | None = _TIMEOUT_SECONDS,
        progress: Progress | None = None,
    ) -> None:
        """Stops a system and frees its nodes. The resource stays, so you can initialize it again.

        During a run it needs `force`, which cancels the run. With unfetched outputs it needs `discard`.
        """
        stopping = self.systems.request_shutdown(name, force, discard)
        self.systems.wait_until_shut_down(stopping, timeout, progress)

    @contextmanager
    def system(
        self,
        name: str,
        accelerator: str | None = None,
        topology: str | None = None,
        *,
        labels: Mapping[str, str] | None = None,
        timeout: float | None = _TIMEOUT_SECONDS,
        progress: Progress | None = None,
        **spec: Any,
    ) -> Iterator[Topology]:
        """Initializes a system for the length of a `with` block, as `initialize_system` does.

        When the block ends, or the system does not become ready, it cancels the runs that this client started
        in the block. The system shuts down once any outputs that only its pods hold have been fetched. If any
        other run is running or queued, the system stays up and you get a warning.
        """
        fields = {"accelerator": accelerator, "topology": topology, **spec}
        start = self.systems.request_initialize(name, fields, labels)
        with self.runs.recording() as own_runs:
            # A system that was not ready in time is shut down too, or it would hold nodes for nobody.
            try:
                yield observed_topology(
                    parse(TPUSystem, self.systems.wait_until_ready(start, timeout, progress))
                )
            finally:
                with suppress(NotFound):
                    if stopping := self.systems.request_shutdown_if_unused(name, own_runs):
                        self.systems.wait_until_shut_down(stopping, _TIMEOUT_SECONDS, progress)

    def initialized_systems(self) -> dict[str, Topology]:
        """Returns the topology of each system that is up and has passed its checks, by name."""
        topologies = {}
        for system in parse_each(TPUSystem, self.systems.all()):
            if is_live(system) and system.status.topology:
                try:
                    topologies[system.metadata.name] = observed_topology(system)
                except ValueError as error:
                    message = f"The topology of TPUSystem {system.metadata.name} cannot be read: {error}"
                    warnings.warn(message, ClusterWarning, stacklevel=2)
        return topologies

    def get_system(self, name: str) -> TPUSystem:
        """Returns the resource, with a typed `spec` and `status` whose fields are in snake_case."""
        return parse(TPUSystem, self.systems.get(name))

    def check_system(
        self, name: str, *, timeout: float | None = _TIMEOUT_SECONDS, progress: Progress | None = None
    ) -> tuple[CheckResult, ...]:
        """Runs the quick checks after any active run, and returns the results or raises `SystemFailed`."""
        return (
            parse(
                TPUSystem, inspection.check(self.server, self.systems.get(name), timeout, progress)
            ).status.checks
            or ()
        )

    def check_system_deeply(
        self,
        name: str,
        *,
        seconds: int | None = None,
        timeout: float | None = None,
        progress: Progress | None = None,
    ) -> DeepCheck:
        """Runs the deep check once no run is active or waiting.

        Every chip runs training steps for `seconds`, and every link is timed. The result has `passed`,
        `message`, `wrong_chips` and `slow_links`.
        """
        return inspection.check_deeply(self.server, self.systems.get(name), seconds, timeout, progress)

    def stacks(self, name: str, *, timeout: float | None = 60) -> tuple[StackGroup, ...]:
        """Returns the Python stacks of a system's workers.

        Workers with the same stack form one group, which has `workers`, `count` and `stack`.
        """
        return inspection.stacks(self.server, self.systems.get(name), timeout)

    def why(self, name: str, *, timeout: float | None = SURVEY_SECONDS) -> Explanation:
        """Explains why a run, or a system's active run, hangs, is slow, waits or has failed.

        The result has the fields of `kubectl tpu why -o json` in snake_case, such as `reason`, `message`,
        `culprits`, `stacks` and `findings`.
        """
        return self.surveys.why(name, timeout)

    def top(self, name: str, *, timeout: float | None = SURVEY_SECONDS) -> SystemSurvey:
        """Returns the step time, CPU, memory and other readings of a run's or a system's workers.

        The result has the `median`, and the `workers` with outliers first. A missing reading is None.
        """
        return self.surveys.top(name, timeout)

    def run(
        self,
        system: Labels,
        command: str | Sequence[str],
        *,
        directory: str | os.PathLike[str] | None = None,
        include: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        name: str | None = None,
        exclude: Iterable[str] = (),
        labels: Mapping[str, str] | None = None,
        **spec: Any,
    ) -> Run:
        """Queues a command to run on every worker, and returns at once.

        `system` is a name, or labels such as `"team=a"` or `{"team": "a"}` for any system that has them.
        `directory` is the code to send. Without it, only the files that `include` names are sent.

        `command` is a list of words, or a string that is split at spaces outside quotes. No shell reads it,
        so pass `["sh", "-c", "a && b"]` if you need one. In a string, an unquoted `|`, `&`, `;`, `<`, `>`,
        `$NAME`, backtick or leading `NAME=` raises `InvalidSpec`. An unquoted `*`, `~`, `#` or line break has
        no special meaning, and gives a warning.

        `spec` takes any other field of a TPURun's spec in snake_case, such as `start="Warm"`,
        `requirements="requirements.txt"` or `files={"main.py": "..."}`. The run is deleted a week after it
        ends, unless you pass `ttl_seconds_after_finished`. None keeps it.

        Each name in `secrets=["HF_TOKEN"]` gets its value from this process's environment, for this run
        alone, or else from the system's shared secrets. You can also pass a mapping from names to values,
        with None for a shared one.
        """
        fields = run_fields(env, directory, {"command": command, **spec})
        code, annotations = code_to_send(directory, include, exclude)
        destination = find_destination(self.systems, system)
        return self.runs.start(destination, fields, code, name, labels, annotations)

    def sweep(
        self,
        system: Labels,
        command: str | Sequence[str],
        values: Mapping[str, Iterable[object]],
        *,
        max_parallel: int | None = None,
        directory: str | os.PathLike[str] | None = None,
        include: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        name: str | None = None,
        exclude: Iterable[str] = (),
        labels: Mapping[str, str] | None = None,
        **spec: Any,
    ) -> RunSet:
        """Queues one run for each combination of `values`, and returns at once.

        Each value replaces `{NAME}` in `command` and `env`. `max_parallel` limits how many systems the sweep
        uses at once. The other arguments are those of `run`.
        """
        fields = run_fields(env, directory, {"command": command, **spec})
        code, annotations = code_to_send(directory, include, exclude)
        destination = find_destination(self.systems, system)
        return self.sweeps.start(
            destination, fields, code, values, name, labels, max_parallel, annotations=annotations
        )

    def select(self, selector: Labels) -> RunSet:
        """Returns the set of runs that have the given labels, such as `tpusystem.dev/sweep=NAME`."""
        return RunSet(self.server, self.namespace, as_selector(selector))

    def rerun(
        self,
        runs: Run | RunSet,
        *,
        cancelled_too: bool = False,
        directory: str | os.PathLike[str] | None = None,
        include: Iterable[str] = (),
        exclude: Iterable[str] = (),
    ) -> list[Run]:
        """Submits a finished run again from the beginning, or the failed runs of a set.

        The new runs use your own secrets. `directory` gives them new code, which is filtered as the first
        run's was. `include` and `exclude` add to that filter.
        """
        chosen = _to_submit_again(runs, cancelled_too)
        return self._resubmitter.submit(chosen, _new_code(directory, include, exclude), resumes=False)

    def resume(
        self,
        runs: Run | RunSet,
        *,
        cancelled_too: bool = False,
        directory: str | os.PathLike[str] | None = None,
        include: Iterable[str] = (),
        exclude: Iterable[str] = (),
    ) -> list[Run]:
        """Like `rerun`, but each new run takes over the old one's `TPUSYSTEM_RUN_NAME` and output folder."""
        chosen, again = _to_submit_again(runs, cancelled_too), self._resubmitter
        if isinstance(runs, RunSet):
            chosen = [run for run in chosen if not again.obstacle_to_resuming(parse(TPURun, run.resource))]
        return again.submit(chosen, _new_code(directory, include, exclude), resumes=True)

    def usage(
        self,
        by: str = "owner",
        *,
        since: float | None = None,
        price: Prices | None = None,
        all_namespaces: bool = False,
    ) -> UsageReport:
        """Adds up chip-hours by `owner`, `system`, `run`, `namespace` or a label.

        `since` is a number of seconds before now. The result has `rows`, `records_since` and `saved_until`.
        Hours up to `saved_until` are kept even if their runs and systems are deleted.
        """
        return read_usage(self.server, None if all_namespaces else self.namespace, by, since, price)

    def pools(self, *, timeout: float = 30) -> tuple[Pool, ...]:
        """Returns the cluster's TPU node pools. It needs permissions only in this namespace.

        Each has `free_slices`, `held_by` and the names of its `suspects`. For a cube, `cube.free` counts the
        free partitions of each topology.
        """
        return read_pools(self.server, self.namespace, self.systems, timeout)

    def session(
        self,
        name: str,
        *,
        directory: str | os.PathLike[str] | None = None,
        include: Iterable[str] = (),
        exclude: Iterable[str] = (),
        env: Mapping[str, str] | None = None,
        idle_seconds: int = IDLE_SECONDS,
        reconnect_seconds: int = RECONNECT_SECONDS,
        timeout: float | None = None,
        progress: Progress | None = None,
        wait: bool = True,
        allow_pickle: bool = False,
        **spec: Any,
    ) -> "Session":
        """Opens one Python interpreter on every host of a system, with the code in `directory`.

        Use it in a `with` block, or close it yourself. It waits in the queue like a run. With `wait=False`,
        it takes no chips until its first use. `spec` is the same as for `run`.

        Results come back as plain data. With `allow_pickle` they can be any object, but then anybody who can
        run on the system can run code on your machine.
        """
        # These are imported late, because they would slow the start of every command.
        from tpusystem.client.session.files import Files
        from tpusystem.client.session.listener import Listener
        from tpusystem.client.session.session import Session

        terms = {"idle_seconds": idle_seconds, "reconnect_seconds": reconnect_seconds}
        fields = run_fields(env, directory, {**spec, "session": terms})
        files = Files(None if directory is None else Path(directory), FileChoice.given(include, exclude))
        session = Session(
            self.server,
            self.systems,
            self.runs,
            name,
            fields,
            files,
            timeout,
            Listener(progress),
            allow_pickle,
        )
        if wait:
            session.open()
        return session

    def get_run(self, name: str) -> Run:
        """Finds a run by its name. A system's name means that system's active or latest run."""
        return self.runs.meant_by(name)

    def exec(
        self, name: str, command: str | Sequence[str], *, workers: str | None = None, input: bytes = b""
    ) -> list[commands.ExecResult]:
        """Runs a command on the workers of a run or a system, and waits for it.

        It returns one result for each group of `workers` that gave the same answer. A result has `exit_code`,
        and `stdout` and `stderr` as bytes. Workers that could not be reached have an `error` instead.
        """
        words = split_command(command) if isinstance(command, str) else command
        target = self.runs.target(name)
        chosen = target.live_workers(None if workers is None else Selection.parse(workers))
        return commands.gather(target, chosen, words, input)

    def shell(self, name: str, *, worker: str | int | None = None, command: Sequence[str] = ()) -> int:
        """Opens a shell on a worker, using this process's terminal, and returns its exit code."""
        target = self.runs.target(name)
        return commands.shell(target, target.live_worker(worker), command)

    def download(
        self,
        name: str,
        path: str = "",
        local: str | os.PathLike[str] = ".",
        *,
        workers: str | None = None,
        progress: CopyProgress | None = None,
    ) -> list[Path]:
        """Fetches a file or a folder from a run, or a system's latest run. Returns the local paths."""
        with self.runs.target(name, latest_run=True) as target:
            return downloading.download(
                target, path, local, None if workers is None else Selection.parse(workers), progress
            )

    def upload(
        self,
        local: str | os.PathLike[str],
        name: str,
        path: str = "",
        *,
        workers: str = "all",
        progress: CopyProgress | None = None,
    ) -> str:
        """Sends a file or a folder to the workers, and returns its path there."""
        with self.runs.target(name, latest_run=True) as target:
            return uploading.upload(target, local, path, Selection.parse(workers), progress)

    def port_forward(
        self, name: str, port: int, *, local_port: int = 0, worker: str | int | None = None
    ) -> AbstractContextManager[int]:
        """Forwards a port on 127.0.0.1 to a worker during a `with` block, and yields the local port."""
        target = self.runs.target(name)
        return forwarding.forward(target, target.live_worker(worker), port, local_port)

    def profile(
        self,
        name: str,
        seconds: float = 5,
        local: str | os.PathLike[str] = "profiles",
        *,
        workers: str | None = None,
        progress: Progress | None = None,
    ) -> list[Path]:
        """Captures a trace of a running program for XProf or TensorBoard, and returns its files."""
        chosen = None if workers is None else Selection.parse(workers)
        target = self.get_run(name).target()
        return profiles.capture(target, seconds, Path(local), chosen, progress or (lambda _: None))

    def secrets(self, system: str) -> Secrets:
        """Returns the secrets that all of a system's users share."""
        return Secrets(self.server, self.systems.get(system))

    def close(self) -> None:
        """Closes the connections to the cluster, as the end of a `with` block does. Runs continue."""
        self.server.close()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
