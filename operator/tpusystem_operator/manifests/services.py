"""The Service of a run that serves. Its selector names one worker, or none while the program is not ready."""

from tpusystem.api import common
from tpusystem.api import run as run_api
from tpusystem.api.common import Json
from tpusystem.api.run import TPURun
from tpusystem.model import labels
from tpusystem_operator import names
from tpusystem_operator.manifests.ownership import place_labels

_NO_POD = {"tpusystem.dev/not-ready": "true"}


def for_run(run: TPURun) -> Json:
    assert run.spec.serve
    owner = {"apiVersion": common.API_VERSION, "kind": run_api.KIND, **run.reference.to_resource()}
    metadata = {
        "name": run.origin.name,
        "namespace": run.metadata.namespace,
        "labels": {labels.SERVICE_OF: run.origin.uid},
        "ownerReferences": [owner],
    }
    port = run.spec.serve.port
    ports = [{"name": "serve", "protocol": "TCP", "port": port, "targetPort": port}]
    spec = {"selector": _selector(run), "ports": ports}
    return {"apiVersion": "v1", "kind": "Service", "metadata": metadata, "spec": spec}


def owner_of(service: Json) -> str | None:
    """The UID of its run, or None if it is not a run's."""
    references = service["metadata"].get("ownerReferences", ())
    is_ours = labels.SERVICE_OF in service["metadata"].get("labels", {})
    return next((one["uid"] for one in references if one["kind"] == run_api.KIND and is_ours), None)


def updated(stored: Json, wanted: Json) -> Json:
    """Keeps what the API server and people have added, such as its address and its type."""
    metadata = stored["metadata"] | wanted["metadata"]
    metadata["labels"] = stored["metadata"].get("labels", {}) | wanted["metadata"]["labels"]
    ports = [
        stored_port | wanted["spec"]["ports"][0] for stored_port in stored["spec"].get("ports", [{}])[:1]
    ]
    return stored | {"metadata": metadata, "spec": stored["spec"] | wanted["spec"] | {"ports": ports}}


def _selector(run: TPURun) -> dict[str, str]:
    status = run.status
    pod = names.read_pod_name(status.output_pod or "")
    if not (status.serving and status.serving.ready and status.system and pod):
        return _NO_POD
    return {labels.SYSTEM: labels.shorten(status.system), **place_labels(pod.slice_id, pod.worker_id)}
