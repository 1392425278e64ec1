"""Creates TPURuns with their code, and finds earlier ones."""

import secrets
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import PurePosixPath
from typing import Any

from tpusystem.api.common import unix_time
from tpusystem.client.errors import ClusterError, Conflict, NotFound
from tpusystem.client.kinds import RUNS, check_name
from tpusystem.client.ownership import owner_uids
from tpusystem.client.pieces import Pieces
from tpusystem.client.reach.target import Target
from tpusystem.client.run import Run
from tpusystem.client.run_listing import is_finished, is_running, place_in_queue, runs_on
from tpusystem.client.secrets import Secrets
from tpusystem.client.server import Resource, Server
from tpusystem.client.specs import run_spec, system_spec
from tpusystem.client.systems import Systems
from tpusystem.model import labels
from tpusystem.model.archive import File, pack
from tpusystem.model.errors import InvalidSpec

DEFAULT_TTL_SECONDS = 7 * 24 * 3600
LINGER_SECONDS = 120

_LONGEST_STEM = 57


def _check_requirements(spec: Resource, code: Sequence[File]) -> None:
    names = [*(file.path for file in code), *spec.get("files", ())]
    if "requirements" in spec and PurePosixPath(spec["requirements"]) not in map(PurePosixPath, names):
        raise InvalidSpec(
            f"The requirements, {spec['requirements']}, are not among the files that are sent. "
            "Give their path from the run's folder, and --include them if they are ignored."
        )


class Runs:
    def __init__(self, server: Server, namespace: str, systems: Systems) -> None:
        self._server = server
        self._namespace = namespace
        self._systems = systems
        self._recordings: dict[object, set[str]] = {}

    def start(
        self, system: Resource, fields: Mapping[str, Any], code: Sequence[File], name: str | None = None
    ) -> Run:
        system_name = system["metadata"]["name"]
        spec = run_spec({**fields, "system": system_name})
        _check_requirements(spec, code)
        Secrets(self._server, system).require(spec.get("secrets", ()))
        if not code:
            with self._created(spec, name) as resource:
                return Run(self._server, resource)
        archive, pieces = pack(code), Pieces(self._server, self._namespace, system_name)
        with ExitStack() as until_returned:
            with pieces.reserved(archive, system) as uploaded:
                resource = until_returned.enter_context(
                    self._created({**spec, "archive": archive.name}, name)
                )
                # This also replaces what went meanwhile with a deleted system, or by an older client's sweep.
                uploaded += pieces.upload(archive, resource)
            with suppress(ClusterError):  # The run does not depend on these, and the next one tries again.
                pieces.update_owners(system)
                pieces.sweep(unix_time(resource["metadata"]["creationTimestamp"]), keep=archive)
        return Run(self._server, resource, uploaded)

    def start_on_own_system(
        self,
        system_fields: Mapping[str, Any],
        fields: Mapping[str, Any],
        code: Sequence[File],
        name: str | None = None,
        system_name: str | None = None,
        system_labels: Mapping[str, str] | None = None,
        secret_values: Mapping[str, str] | None = None,
        lingers: bool = False,
    ) -> Run:
        """The run owns the system, so the operator deletes that as the run ends: no client has to stay.

        With `lingers` it waits a while, for a client that fetches results and then calls `remove_own_system`.
        """
        system_name = system_name or f"once-{secrets.token_hex(3)}"
        system = system_spec({**system_fields, "idle_shutdown_seconds": 0})
        archive = pack(code) if code else None
        spec = run_spec({**fields, "system": system_name, "archive": archive and archive.name})
        _check_requirements(spec, code)
        if self._systems.find(system_name):
            raise Conflict(
                f"TPUSystem {system_name} exists. Leave out --rm to use it, or choose another name."
            )
        pieces = Pieces(self._server, self._namespace, system_name)
        with self._created(spec, name) as resource:
            uploaded = pieces.upload(archive, resource) if archive else 0
            annotations = {labels.LINGER_SECONDS: str(LINGER_SECONDS)} if lingers else None
            created = self._systems.create(system_name, system, system_labels, resource, annotations)
            Secrets(self._server, created).update(secret_values or {})
            if archive:
                pieces.update_owners(created)
        return Run(self._server, resource, uploaded)

    def remove_own_system(self, run: Run) -> None:
        """Does at once what the operator would do, and as there, somebody else's run keeps the system."""
        system, uid = self._systems.find(run.system), run.resource["metadata"]["uid"]
        if system is None or uid not in owner_uids(system):
            return
        if any(
            not is_finished(other) and other["metadata"]["uid"] != uid for other in self.of_system(run.system)
        ):
            return
        self._systems.delete(run.system)
        if "archive" in run.resource["spec"]:
            Pieces(self._server, self._namespace, run.system).clear()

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

    def of_system(self, system: str) -> list[Resource]:
        """Oldest first."""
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
        raise self._systems.missing(name, "TPURun or TPUSystem")

    def target(self, name: str, latest_run: bool = False) -> Target:
        """A run or a system. With `latest_run`, a system stands for the last run that began on it."""
        if run := self.find(name):
            if not run.resource.get("status", {}).get("attempt"):
                raise Conflict(f"TPURun {name} has not started. To reach its system, name {run.system}.")
            return run.target()
        if not self._systems.find(name):
            raise self._systems.missing(name, "TPURun or TPUSystem")
        begun = (
            [run for run in self.of_system(name) if run.get("status", {}).get("attempt")]
            if latest_run
            else []
        )
        return Run(self._server, begun[-1]).target() if begun else Target(self._server, self._namespace, name)

    def _create(self, spec: Resource, name: str | None) -> Resource:
        stem = labels.shorten(spec["system"], _LONGEST_STEM)
        metadata = {"generateName": f"{stem}-"} if name is None else {"name": check_name(name)}
        resource = {"apiVersion": RUNS.api_version, "kind": RUNS.name, "metadata": metadata, "spec": spec}
        try:
            created = self._server.create(RUNS.path(self._namespace), resource)
        except Conflict:
            if name is None:
                raise
            raise Conflict(f"TPURun {name} exists. Choose another name, or delete that run.") from None
        for recording in list(self._recordings.values()):
            recording.add(created["metadata"]["uid"])
        return created

    @contextmanager
    def _created(self, spec: Resource, name: str | None) -> Iterator[Resource]:
        """The caller gets no handle after an error or Ctrl-C, so no run may be left to start later."""
        created: list[Resource] = []
        try:
            # On a thread, the request is out of Ctrl-C's reach, so its answer always tells what to delete.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(lambda: created.append(self._create(spec, name))).result()
            yield created[0]
        except BaseException:
            for resource in created:
                with suppress(ClusterError):
                    self._server.delete(RUNS.path(self._namespace, resource["metadata"]["name"]))
            raise
