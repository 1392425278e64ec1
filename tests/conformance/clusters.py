"""Any cluster that has the operator, and the slice that the suite asks it for."""

import json
import math
import os
import shutil

from tests.environments import run
from tpusystem.model import labels
from tpusystem.model.catalog import GENERATIONS
from tpusystem_sandbox.tools import install_tools

SYSTEM = "conformance"
ON_CPU = {"platform": "cpu", "accelerator": "v5e", "topology": "2x4", "chipsPerHost": 4}


class ExistingCluster:
    """As much of a `Sandbox` as a `Tenant` needs. Nothing here reaches past the API server."""

    def __init__(self, kubeconfig):
        self.kubeconfig = kubeconfig
        self._variables = {"KUBECONFIG": kubeconfig}
        if not shutil.which("kubectl"):
            self._variables["PATH"] = f"{os.environ['PATH']}:{install_tools()}"

    def environment(self):
        return os.environ | self._variables

    def kubectl(self, *args, **options):
        return run("kubectl", *args, env=self.environment(), **options)


def slice_to_ask_for(cluster, wanted):
    """Part of a system's spec. Of the slices that have nodes, the smallest with several hosts is best."""
    if wanted:
        accelerator, _, topology = wanted.partition(":")
        return ON_CPU if wanted == "cpu" else {"accelerator": accelerator, "topology": topology or None}
    names = {generation.label: generation.name for generation in GENERATIONS}
    found = []
    for node in json.loads(cluster.kubectl("get", "nodes", "-o", "json").stdout)["items"]:
        own, chips = (
            node["metadata"]["labels"],
            int(node["status"]["allocatable"].get(labels.TPU_RESOURCE, 0)),
        )
        if chips and own.get(labels.ACCELERATOR) in names:
            hosts = math.prod(map(int, own[labels.TOPOLOGY].split("x"))) // chips
            spec = {"accelerator": names[own[labels.ACCELERATOR]], "topology": own[labels.TOPOLOGY]}
            found.append(((hosts == 1, hosts), spec | {"chipsPerHost": chips}))
    return min(found, key=lambda pair: pair[0])[1] if found else ON_CPU
