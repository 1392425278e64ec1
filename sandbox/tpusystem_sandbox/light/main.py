"""The daemon that runs every pod on nodes without a kubelet. Its argument is the sandbox's folder."""

import asyncio
import gc
import logging
import sys
from pathlib import Path

import uvloop

from tpusystem.api.common import Json
from tpusystem.model import cubes, open_files
from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.kubelet.api import Api, connect_as_admin
from tpusystem_sandbox.light.credentials import OperatorLocator
from tpusystem_sandbox.light.nodes import LightNode
from tpusystem_sandbox.light.pod import LightPod
from tpusystem_sandbox.pools import NO_KUBELET


class LightKubelet:
    """Two watches serve all nodes. A watch for each, as real kubelets have, would swamp one machine."""

    def __init__(self, api: Api) -> None:
        self._api = api
        self._operator = OperatorLocator(api)
        self._hosts: dict[str, LightNode] = {}
        self._pods: dict[str, LightPod] = {}
        # A pod may be seen before its node is.
        self._elsewhere: dict[str, dict[str, Json]] = {}

    async def run(self) -> None:
        await asyncio.gather(
            self._operator.follow(),
            self._api.watch("nodes", self._node_changed, self._node_gone, labelSelector=NO_KUBELET),
            self._api.watch("pods", self._pod_changed, self._pod_gone, fieldSelector="spec.nodeName!="),
        )

    def _node_changed(self, node: Json) -> None:
        name, labels = node["metadata"]["name"], node["metadata"]["labels"]
        if cubes.is_in_a_cube(labels) and cubes.SLICE not in labels:
            # It has no shape and no position yet, so its pods wait.
            self._node_gone(node)
            return
        self._hosts[name] = LightNode.of(node)
        for pod in self._elsewhere.pop(name, {}).values():
            self._pod_changed(pod)

    def _node_gone(self, node: Json) -> None:
        self._hosts.pop(node["metadata"]["name"], None)

    def _pod_changed(self, pod: Json) -> None:
        uid, node = pod["metadata"]["uid"], pod["spec"]["nodeName"]
        if uid not in self._pods:
            if node not in self._hosts:
                self._elsewhere.setdefault(node, {})[uid] = pod
                return
            self._pods[uid] = LightPod(self._api, self._operator, self._hosts[node], pod)
        self._pods[uid].update(pod)

    def _pod_gone(self, pod: Json) -> None:
        uid = pod["metadata"]["uid"]
        self._elsewhere.get(pod["spec"]["nodeName"], {}).pop(uid, None)
        if running := self._pods.pop(uid, None):
            running.discard()


async def serve(folder: SandboxFolder) -> None:
    async with connect_as_admin(folder) as api:
        await LightKubelet(api).run()


def main() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(name)s: %(message)s")
    # Otherwise thousands of agents would each log that the operator is down.
    logging.getLogger("tpusystem_agent").setLevel(logging.ERROR)
    open_files.raise_limit()
    # Collect garbage rarely: here each collection traces the objects of thousands of agents.
    gc.freeze()
    gc.set_threshold(200_000, 10, 20)
    uvloop.run(serve(SandboxFolder(Path(sys.argv[1]))))


if __name__ == "__main__":
    main()
