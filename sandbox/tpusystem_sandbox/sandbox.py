"""The sandbox as its users see it. It keeps no state of its own, so any process can attach to one."""

import json
import os
import ssl
import subprocess
import sys
import sysconfig
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from functools import cached_property, partial
from http import HTTPStatus
from http.client import HTTPException, HTTPSConnection
from pathlib import Path
from typing import Any

from tpusystem.bundled import CHART
from tpusystem.client.systems.storage import for_class
from tpusystem.model.labels import RUNS_CLAIM
from tpusystem_sandbox import control_plane, pki, storage
from tpusystem_sandbox.cubes import SPEC as CUBE
from tpusystem_sandbox.cubes import is_cube
from tpusystem_sandbox.daemons import Daemons
from tpusystem_sandbox.errors import SandboxError
from tpusystem_sandbox.faults import parse_fault
from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.network import API_PORT, CONTROL_PORT, claim_network
from tpusystem_sandbox.pools import PoolSummary, parse_pool
from tpusystem_sandbox.tools import install_tools, require_user_namespaces

__all__ = ["Sandbox"]

DAEMONS = ("kubelet", "scheduler", "controller-manager", "api-server", "etcd")
LIGHT_WORKERS = "light-workers"


class CommandFailed(SandboxError, subprocess.CalledProcessError):
    """kubectl or Helm exited with an error. Unlike its base class, it shows what they said."""

    def __str__(self) -> str:
        return f"{Path(self.cmd[0]).name} {' '.join(self.cmd[1:])} failed: {self.stderr.strip()}"


class Sandbox:
    def __init__(self, directory: str | Path) -> None:
        """Attaches to the sandbox that was started in this folder."""
        self.directory = Path(directory).expanduser().resolve()
        self._folder = SandboxFolder(self.directory)
        self._daemons = Daemons(self._folder)
        self.kubeconfig = self._folder.kubeconfig
        if not self._folder.marker.exists():
            raise SandboxError(f"There is no sandbox in {self.directory}. `tpusystem sandbox up` starts one.")

    @staticmethod
    def exists(directory: str | Path) -> bool:
        return SandboxFolder(Path(directory).expanduser()).marker.exists()

    @classmethod
    def up(
        cls,
        directory: str | Path,
        pools: Iterable[str] = (),
        operator: bool = True,
        values: Mapping[str, Any] | None = None,
        cubes: int = 0,
    ) -> "Sandbox":
        """Starts a sandbox and returns when it is ready. If that fails, nothing is left behind."""
        specs = list(pools)
        for spec in specs:
            parse_pool(spec)
        if cubes < 0:
            raise SandboxError(f"A sandbox cannot have {cubes} cubes.")
        if cubes or any(map(is_cube, specs)):
            values = {"dynamicSlicing": {"enabled": True}, **(values or {})}
        folder = SandboxFolder(Path(directory).expanduser().resolve())
        if folder.marker.exists():
            cls(folder.root)._clear_away_if_dead()
        tools = install_tools()
        require_user_namespaces(tools)
        network, claim = claim_network()
        with claim:
            folder.create(network, tools)
            sandbox = cls(folder.root)
            try:
                sandbox._start(claim.fileno())
                for spec in specs:
                    sandbox.add_pool(spec)
                for number in range(cubes):
                    sandbox.add_pool(CUBE, name=f"cube{number}")
                if operator:
                    sandbox.install_operator(values)
            except BaseException:
                sandbox.down()
                raise
        return sandbox

    def down(self) -> None:
        for name in (LIGHT_WORKERS, *DAEMONS):
            self._daemons.stop(name)
        if self._folder.marker.exists():
            self._folder.remove()

    def exports(self) -> dict[str, str]:
        """The variables that point a shell at this sandbox."""
        return {
            "KUBECONFIG": str(self.kubeconfig),
            "PATH": f"{self._folder.bin}{os.pathsep}{os.environ.get('PATH', os.defpath)}",
            "TPUSYSTEM_SANDBOX": str(self.directory),
        }

    def environment(self) -> dict[str, str]:
        """This process's environment with the exports applied, for a child process."""
        return {**os.environ, **self.exports(), "KUBECACHEDIR": str(self._folder.cache)}

    def kubectl(
        self, *args: str | Path, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self._run("kubectl", args, input, check)

    def helm(
        self, *args: str | Path, input: str | None = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        return self._run("helm", args, input, check)

    def install_operator(self, values: Mapping[str, Any] | None = None, chart: Path | None = None) -> None:
        kinds = self.kubectl("get", "crds", "--output=name").stdout
        try:
            self.helm(
                *("upgrade", "--install", "tpusystem", chart or CHART, "--namespace=tpusystem"),
                *("--create-namespace", "--wait", "--timeout=2m", "--reset-values", "--values=-"),
                input=json.dumps(dict(values or {})),
            )
        except CommandFailed as error:
            # Helm says only that it waited, and a failed `up` takes the logs away with the sandbox.
            deployments = self.kubectl("get", "deployments", "--namespace=tpusystem", "--output=name")
            for name in deployments.stdout.split():
                logs = self.kubectl("logs", "--namespace=tpusystem", name, "--tail=20", check=False)
                error.stderr += f"\nThe log of {name} ends:\n{logs.stdout or logs.stderr}"
            raise
        if self.kubectl("get", "crds", "--output=name").stdout != kinds:
            # The garbage collector looks for new kinds only every 30 s, or when it starts.
            self._daemons.stop("controller-manager")
            self._daemons.start("controller-manager", control_plane.controller_manager(self._folder))

    def add_pool(
        self,
        spec: str,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[str | Mapping[str, str]] | None = None,
        nodes: int | None = None,
        kubelet: bool = True,
    ) -> list[str]:
        """Returns the nodes' names. With `kubelet=False` they are Ready, but only light workers run pods."""
        if is_cube(spec):
            self._ask("enable_slices")
            self.start_light_workers()
        names: list[str] = self._ask(
            "add_pool", spec=spec, name=name, labels=labels, taints=taints, nodes=nodes, kubelet=kubelet
        )
        return names

    def add_autoscaled_pool(
        self,
        spec: str,
        name: str | None = None,
        labels: Mapping[str, str] | None = None,
        taints: Sequence[str | Mapping[str, str]] | None = None,
        nodes: int | None = None,
        boot_seconds: float | None = 3,
        idle_seconds: float = 30,
    ) -> None:
        """The pool has no nodes until a pod waits for one. With `boot_seconds=None` they never come."""
        if is_cube(spec):
            raise SandboxError("A cube is reserved hardware, so it cannot be autoscaled.")
        pool = {"spec": spec, "name": name, "labels": labels, "taints": taints, "nodes": nodes}
        self._ask("add_autoscaled_pool", boot_seconds=boot_seconds, idle_seconds=idle_seconds, **pool)

    def remove_pool(self, name: str) -> None:
        self._ask("remove_pool", name=name)

    def pools(self) -> list[PoolSummary]:
        return [PoolSummary(**pool) for pool in self._ask("pools")]

    def add_storage(self, namespace: str) -> Path:
        """Gives the namespace its claim `tpusystem-runs`, and returns the folder that stands in for it."""
        self._create(for_class(namespace, storage.CLASS, "1Ti"))
        path = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims/{RUNS_CLAIM}"

        def claim() -> Any:
            return json.loads(self._request(API_PORT, path, None, seconds=60)[1])

        self._daemons.wait_for(path, lambda: claim()["status"]["phase"] == "Bound", DAEMONS)
        return self._folder.volumes / str(claim()["spec"]["volumeName"])

    def add_image(self, reference: str, packages: str | Path) -> None:
        """Containers that start with exactly this image also get what `pip install --target` put there."""
        self._ask("add_image", reference=reference, packages=str(Path(packages).expanduser().resolve()))

    def fault(self, kind: str, node: str) -> None:
        self._ask("fault", kind=parse_fault(kind).value, node=node)

    def clear_fault(self, node: str) -> None:
        self._ask("clear_fault", node=node)

    def set_cube_state(self, name: str, state: str) -> None:
        """Makes a cube, or one of its nodes, HEALTHY, DEGRADED or UNHEALTHY."""
        self._ask("set_cube_state", name=name, state=state.upper())

    def set_slice_delays(self, form_seconds: float, delete_seconds: float) -> None:
        self._ask("set_slice_delays", form_seconds=form_seconds, delete_seconds=delete_seconds)

    def container_pids(self, namespace: str, pod: str, container: str | None = None) -> list[int]:
        """Returns this machine's pids of a running container's processes, the main one first."""
        pids: list[int] = self._ask("container_pids", namespace=namespace, pod=pod, container=container)
        return pids

    def start_light_workers(self) -> None:
        """From now on, pods on nodes without a kubelet are reported Running, and get scripted agents."""
        if self._daemons.pid(LIGHT_WORKERS) is None:
            command = [sys.executable, "-P", "-m", "tpusystem_sandbox.light.main", str(self.directory)]
            self._daemons.start(LIGHT_WORKERS, command)

    def stop_light_workers(self) -> None:
        self._daemons.stop(LIGHT_WORKERS)

    def stop_api_server(self) -> None:
        self._daemons.stop("api-server")

    def start_api_server(self) -> None:
        if self._daemons.pid("api-server") is None:
            self._daemons.start("api-server", control_plane.api_server(self._folder))
        self._daemons.wait_for(
            "the API server", lambda: self._answers(API_PORT, "/readyz"), needs=("etcd", "api-server")
        )

    def _clear_away_if_dead(self) -> None:
        if any(self._daemons.pid(name) for name in DAEMONS):
            raise SandboxError(
                f"A sandbox already runs in {self.directory}. End it with `tpusystem sandbox down`, "
                "or give another --dir."
            )
        self.down()

    def _start(self, kubelet_socket: int) -> None:
        folder, daemons = self._folder, self._daemons
        scripts = Path(sysconfig.get_path("scripts"))
        for program in (folder.tools / "kubectl", folder.tools / "helm", scripts / "kubectl-tpu"):
            (folder.bin / program.name).symlink_to(program)
        pki.write_certificates(folder.pki, folder.network.host)
        control_plane.write_kubeconfig(folder)
        daemons.start("etcd", control_plane.etcd(folder))
        kubelet = [sys.executable, "-P", "-m", "tpusystem_sandbox.kubelet.main"]
        daemons.start("kubelet", [*kubelet, str(folder.root), str(kubelet_socket)], [kubelet_socket])
        self.start_api_server()
        daemons.start("controller-manager", control_plane.controller_manager(folder))
        daemons.start("scheduler", control_plane.scheduler(folder))
        daemons.wait_for("the kubelet", lambda: self._answers(CONTROL_PORT, "/readyz"), DAEMONS)
        # No pod can be made or started without these two.
        for path in ("serviceaccounts/default", "configmaps/kube-root-ca.crt"):
            url = f"/api/v1/namespaces/default/{path}"
            daemons.wait_for(path, partial(self._answers, API_PORT, url), DAEMONS)
        self.add_pool("cpu", name="default-pool", nodes=2)
        self._create(*storage.providers())
        self.add_storage("default")

    def _create(self, *objects: Mapping[str, Any]) -> None:
        self.kubectl("create", "--validate=false", "--filename=-", input="\n".join(map(json.dumps, objects)))

    def _run(
        self, program: str, args: Sequence[str | Path], input: str | None, check: bool
    ) -> subprocess.CompletedProcess[str]:
        command = [str(self._folder.bin / program), *map(str, args)]
        # HELM_KUBEAPISERVER and its like would point Helm at another cluster.
        environment = {key: value for key, value in self.environment().items() if not key.startswith("HELM_")}
        done = subprocess.run(command, input=input or "", capture_output=True, text=True, env=environment)
        if check and done.returncode:
            raise CommandFailed(done.returncode, command, done.stdout, done.stderr)
        return done

    @cached_property
    def _tls(self) -> ssl.SSLContext:
        return pki.admin_context(self._folder.pki)

    def _request(self, port: int, path: str, body: str | None, seconds: float) -> tuple[int, str]:
        connection = HTTPSConnection(self._folder.network.host, port, timeout=seconds, context=self._tls)
        with closing(connection):
            connection.request("GET" if body is None else "POST", path, body)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def _answers(self, port: int, path: str) -> bool:
        try:
            return self._request(port, path, None, seconds=5)[0] == HTTPStatus.OK
        except (OSError, HTTPException):
            return False

    def _ask(self, action: str, **arguments: object) -> Any:
        try:
            status, answer = self._request(CONTROL_PORT, f"/{action}", json.dumps(arguments), seconds=300)
        except (OSError, HTTPException) as error:
            raise SandboxError(
                f"The sandbox in {self.directory} does not answer ({error}). "
                "Run `tpusystem sandbox down`, then `up`."
            ) from error
        if status != HTTPStatus.OK:
            raise SandboxError(answer)
        return json.loads(answer)
