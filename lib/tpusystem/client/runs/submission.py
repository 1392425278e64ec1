"""Creates TPURuns with their code, and finds earlier ones."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import PurePosixPath
from typing import Any

from tpusystem.api.common import unix_time
from tpusystem.api.selectors import check_labels
from tpusystem.api.serving import check_service_name
from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import ClusterError, Conflict, Forbidden, NotFound, NotInstalled
from tpusystem.client.kube.kinds import RUNS, check_name
from tpusystem.client.kube.ownership import owner_uids
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.rights import user_name
from tpusystem.client.kube.run_listing import is_finished, is_running, latest_start, place_in_queue, runs_on
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.pod_exec import storing
from tpusystem.client.pod_exec.target import Target
from tpusystem.client.runs import predecessors, uv_command
from tpusystem.client.runs.destination import Destination
from tpusystem.client.runs.run import Run
from tpusystem.client.systems.lifecycle import Systems
from tpusystem.client.systems.own_secrets import Sealer, own_values, shared_names
from tpusystem.client.systems.sealing_keys import SealingKey, ensure_keys, store_key
from tpusystem.client.systems.secrets import Secrets
from tpusystem.client.systems.specs import check_run_fits, run_spec, system_spec
from tpusystem.client.systems.waiting import Progress
from tpusystem.client.upload.chunks import ChunkStore
from tpusystem.client.upload.packing import CodeTree, packed
from tpusystem.model import labels
from tpusystem.model.archive import Archive
from tpusystem.model.errors import InvalidSpec, listed

DEFAULT_TTL_SECONDS = 7 * 24 * 3600
LINGER_SECONDS = 120

_LONGEST_STEM = 57
# An older CRD drops what it does not know, and a run without these would not do what was asked.
_MUST_BE_STORED = (
    *("priority", "preemptible", "sweep", "minSlices", "ownSecrets", "resumeFrom"),
    *("after", "serve", "notify", "uvOptions", "largeFiles"),
)
_RUNS_BETWEEN_NOTES = 50


@dataclass(frozen=True)
class NewRun:
    spec: Resource
    name: str | None = None
    stem: str | None = None
    """A run without a name gets this prefix and a random suffix."""
    labels: Mapping[str, str] = field(default_factory=dict)
    annotations: Mapping[str, str] = field(default_factory=dict)
    own_values: Mapping[str, str] = field(default_factory=dict, repr=False)
    """The values that the submitter brings for the spec's `secrets`. The other secrets are shared ones."""


def check_requirements(spec: Resource, code: CodeTree) -> None:
    names = [*code.statuses, *spec.get("files", ())]
    if "requirements" in spec and PurePosixPath(spec["requirements"]) not in map(PurePosixPath, names):
        raise InvalidSpec(
            f"The requirements, {spec['requirements']}, are not among the files that are sent. "
            "Give their path from the run's folder, and --include them if they are ignored."
        )
    if spec.get("requirements") in code.statuses:
        uv_command.check_project(spec["requirements"], code)


def with_code(fields: Mapping[str, Any], code: CodeTree) -> dict[str, Any]:
    """The fields of a new run, as its files complete them."""
    return {**uv_command.translated(fields, code), "large_files": code.is_large or None}


class Runs:
    def __init__(self, server: Server, namespace: str, systems: Systems) -> None:
        self._server = server
        self._namespace = namespace
        self._systems = systems
        self.upload_bar: storing.Bar = storing.no_bar
        self._recordings: dict[object, set[str]] = {}

    @cached_property
    def owner(self) -> str | None:
        """The name by which the cluster knows this client's user, or None if the cluster does not say."""
        with suppress(Forbidden, NotFound):
            return user_name(self._server) or None
        return None

    def start(
        self,
        destination: Destination,
        fields: Mapping[str, Any],
        code: CodeTree,
        name: str | None = None,
        run_labels: Mapping[str, str] | None = None,
        annotations: Mapping[str, str] | None = None,
    ) -> Run:
        spec = run_spec({"owner": self.owner, **with_code(fields, code), **destination.fields})
        check_requirements(spec, code)
        new = NewRun(spec, name, None, run_labels or {}, annotations or {}, own_values(fields))
        with self.submitting(destination, [new], self.pack(code, destination.systems)) as created:
            return created[0]

    def pack(self, code: CodeTree, systems: Sequence[Resource]) -> Archive | None:
        """Files that are too large for the archive are in the systems' storage when this returns."""
        if not code.is_large:
            return packed(code)
        parsed = [parse(TPUSystem, system) for system in systems]
        return storing.pack_with_storage(self._server, self._namespace, code, parsed, self.upload_bar)

    @contextmanager
    def submitting(
        self,
        destination: Destination,
        runs: Sequence[NewRun],
        archive: Archive | None,
        progress: Progress | None = None,
    ) -> Iterator[list[Run]]:
        """Uploads once, and creates the runs in order. An error here or in the block withdraws them all."""
        for run in runs if destination.selector is None else ():
            check_run_fits(run.spec, destination.systems[0])
        runs = self._with_predecessors(runs)
        shared = {key for run in runs for key in shared_names(run.spec, run.own_values)}
        for system in destination.systems:
            Secrets(self._server, system).require(sorted(shared))
        brings_values = any(run.own_values for run in runs)
        sealer = Sealer(ensure_keys(self._server, destination.systems) if brings_values else {})
        chunks, created = ChunkStore(self._server, self._namespace, destination.store), []
        with ExitStack() as until_returned:
            with chunks.reserved(archive, *destination.systems) if archive else nullcontext(0) as uploaded:
                for number, run in enumerate(runs, 1):
                    spec = sealer.sealed(run.spec, run.own_values) | (
                        {"archive": archive.name} if archive else {}
                    )
                    new = replace(run, spec=spec, stem=run.stem or destination.stem)
                    created.append(until_returned.enter_context(self._creating(new)))
                    if progress and not number % _RUNS_BETWEEN_NOTES:
                        progress(f"Submitted {number:,} of {len(runs):,} runs.")
                # This also sends again any chunk that was deleted meanwhile, with a system or by an older
                # client.
                uploaded += chunks.upload(archive, created[-1]) if archive else 0
            if archive:
                with suppress(ClusterError):  # No run depends on these, and the next submit repeats them.
                    chunks.update_owners(*destination.systems)
                    chunks.collect_garbage(
                        unix_time(created[-1]["metadata"]["creationTimestamp"]), keep=archive
                    )
            yield [Run(self._server, resource, uploaded) for resource in created]

    def start_on_own_system(
        self,
        system_fields: Mapping[str, Any],
        fields: Mapping[str, Any],
        code: CodeTree,
        name: str | None = None,
        system_name: str | None = None,
        system_labels: Mapping[str, str] | None = None,
        lingers: bool = False,
        run_labels: Mapping[str, str] | None = None,
        run_annotations: Mapping[str, str] | None = None,
    ) -> Run:
        """The run owns the system, so the operator deletes that as the run ends: no client has to stay.

        With `lingers` the operator waits a while, so a client can fetch results and call `remove_own_system`.
        """
        system_name = system_name or f"once-{secrets.token_hex(3)}"
        system = system_spec({**system_fields, "idle_shutdown_seconds": 0})
        spec = run_spec({"owner": self.owner, **with_code(fields, code), "system": system_name})
        check_requirements(spec, code)
        values, key = own_values(fields), SealingKey.new()
        if unset := shared_names(spec, values):
            raise InvalidSpec(
                f"{unset[0]} is not set here, and a system that --rm makes has no secrets yet. Export it."
            )
        if self._systems.find(system_name):
            raise Conflict(
                f"TPUSystem {system_name} exists. Leave out --rm to use it, or choose another name."
            )
        chunks = ChunkStore(self._server, self._namespace, system_name)
        archive = self.pack(code, [{"metadata": {"name": system_name}, "spec": system}])
        spec = Sealer({system_name: key}).sealed(spec, values) | (
            {"archive": archive.name} if archive else {}
        )
        [new] = self._with_predecessors(
            [NewRun(spec, name, system_name, run_labels or {}, run_annotations or {})]
        )
        with self._creating(new) as resource:
            uploaded = chunks.upload(archive, resource) if archive else 0
            annotations = {labels.LINGER_SECONDS: str(LINGER_SECONDS)} if lingers else None
            created = self._systems.create(system_name, system, system_labels, resource, annotations)
            if values:
                store_key(self._server, created, key)
            if archive:
                chunks.update_owners(created)
        return Run(self._server, resource, uploaded)

    def remove_own_system(self, run: Run) -> None:
        """Deletes the run's system without waiting for the operator, unless another run still needs it."""
        system, uid = self._systems.find(run.system), run.resource["metadata"]["uid"]
        if system is None or uid not in owner_uids(system):
            return
        if any(
            not is_finished(other) and other["metadata"]["uid"] != uid for other in self.of_system(run.system)
        ):
            return
        self._systems.delete(run.system)

    @contextmanager
    def recording(self) -> Iterator[set[str]]:
        """Collects the UIDs of the runs that this client creates during the block, on any thread."""
        key = object()
        try:
            yield self._recordings.setdefault(key, set())
        finally:
            del self._recordings[key]

    def find(self, name: str) -> Run | None:
        resource = self._server.find(RUNS.path(self._namespace, name))
        return Run(self._server, resource) if resource else None

    def get(self, name: str) -> Run:
        if run := self.find(name):
            return run
        raise NotFound(
            f"There is no TPURun {name} in the namespace {self._namespace}. `kubectl tpu runs` lists them."
        )

    def missing(self, name: str, noun: str = "TPURun or TPUSystem") -> NotFound:
        """For a name that is neither a run's nor a system's. `run --sweep --detach` prints a sweep's."""
        selector, path = f"{labels.SWEEP}={name}", RUNS.path(self._namespace)
        members = self._server.items(path, metadata_only=True, labelSelector=selector)
        with suppress(Forbidden):
            if name == labels.shorten(name) and any(members):
                return NotFound(
                    f"{name} is a sweep. Name one of its runs, which `kubectl tpu runs -l {selector}` lists."
                )
        return self._systems.missing(name, noun)

    def of_system(self, system: str) -> list[Resource]:
        """Returns the system's runs, oldest first."""
        return sorted(runs_on(self._server, self._namespace, system), key=place_in_queue)

    def meant_by(self, name: str) -> Run:
        """The run of this name, or else the active or latest run of the system of this name."""
        if run := self.find(name):
            return run
        runs = self.of_system(name)
        active = list(filter(is_running, runs))
        if runs:
            return Run(self._server, (active or runs)[-1])
        if self._systems.find(name):
            raise NotFound(
                f"TPUSystem {name} has no runs. Start one with `kubectl tpu run {name} -- COMMAND`."
            )
        raise self.missing(name)

    def target(self, name: str, latest_run: bool = False) -> Target:
        """Finds a run or a system. With `latest_run`, a system's name means the last run that began on it."""
        if run := self.find(name):
            if not run.resource.get("status", {}).get("attempt"):
                advice = f" To reach its system, name {run.system}." if run.system else ""
                state = "ended before it started" if run.is_finished else "has not started"
                raise Conflict(f"TPURun {name} {state}.{advice}")
            return run.target()
        if not self._systems.find(name):
            raise self.missing(name)
        begun = sorted(filter(latest_start, self.of_system(name)), key=latest_start) if latest_run else []
        return Run(self._server, begun[-1]).target() if begun else Target(self._server, self._namespace, name)

    def _with_predecessors(self, runs: Sequence[NewRun]) -> list[NewRun]:
        @cache
        def resolved(system: str | None, *names: str) -> Resource:
            return (
                {"after": predecessors.resolve(self._server, self._namespace, names, system)} if names else {}
            )

        return [
            replace(run, spec=run.spec | resolved(run.spec.get("system"), *run.spec.get("after", ())))
            for run in runs
        ]

    def _create(self, run: NewRun) -> Resource:
        check_labels(run.labels)
        name, stem = run.name, labels.shorten(run.stem or "", _LONGEST_STEM)
        if "serve" in run.spec and "resumeFrom" not in run.spec:
            check_service_name(f"{stem}-00000" if name is None else name)
        metadata: Resource = {"generateName": f"{stem}-"} if name is None else {"name": check_name(name)}
        metadata |= {"labels": dict(run.labels), "annotations": dict(run.annotations)}
        resource = {"apiVersion": RUNS.api_version, "kind": RUNS.name, "metadata": metadata, "spec": run.spec}
        try:
            created = self._server.create(RUNS.path(self._namespace), resource)
        except Conflict:
            if name is None:
                raise
            raise Conflict(f"TPURun {name} exists. Choose another name, or delete that run.") from None
        except ClusterError as error:
            if "systemSelector" in run.spec and "spec.system: Required" in str(error):
                raise _too_old(["systemSelector"]) from None
            raise
        for recording in list(self._recordings.values()):
            recording.add(created["metadata"]["uid"])
        return created

    @contextmanager
    def _creating(self, run: NewRun) -> Iterator[Resource]:
        """Creates the run, and deletes it after an error or Ctrl-C, when the caller gets no handle to it."""
        created: list[Resource] = []
        try:
            # Ctrl-C cannot interrupt a request on another thread, so we always learn which run to delete.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(lambda: created.append(self._create(run))).result()
            if lost := [
                key for key in _MUST_BE_STORED if run.spec.get(key) and key not in created[0]["spec"]
            ]:
                raise _too_old(lost)
            yield created[0]
        except BaseException:
            for resource in created:
                with suppress(ClusterError):
                    self._server.delete(RUNS.path(self._namespace, resource["metadata"]["name"]))
            raise


def _too_old(fields: Sequence[str]) -> NotInstalled:
    return NotInstalled(
        f"The cluster's release of tpusystem knows no {listed(fields, 'or')}. Upgrade its chart."
    )
