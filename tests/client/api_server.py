"""An API server in memory, for the real client. It answers a survey as the test tells it to."""

import io
import json
from urllib.parse import parse_qs, urlsplit

import urllib3

from tpusystem.client.client import Client
from tpusystem.client.kube.server import Server
from tpusystem.model import labels


class ApiServer:
    """Stands in for the client's connection pool."""

    def __init__(self):
        self.objects = {"tpusystems": {}, "tpuruns": {}}
        self.surveys = {}
        """What the operator answers, by system. For any other it stays silent."""
        self.asked = []
        self.when_asked = lambda: None
        self.client = Client(Server("https://in-memory.invalid", self, lambda: None), "default")

    def system(self, name="demo", phase="Ready", run=None, reason="Verified", **status):
        ready = {"type": "Ready", "status": str(phase == "Ready"), "reason": reason, "message": f"{reason}."}
        pods = {"image": "", "agent": "", "platform": "tpu", "specHash": "", "serial": 1}
        status |= {"conditions": [{**ready, "lastTransitionTime": 0, "observedGeneration": 1}]}
        status |= {"activeRun": {"name": run, "uid": run, "attempt": 1}} if run else {}
        status |= {} if phase == "Shutdown" else {"pods": pods}
        self._store("tpusystems", name, {"accelerator": "v5e"}, {"phase": phase, **status})

    def run(self, name="train", phase="Running", **status):
        status = {"phase": phase, "reason": phase, "message": f"It is {phase}.", "attempt": 1, **status}
        self._store("tpuruns", name, {"system": "demo", "command": ["python"]}, status)

    def request(self, method, url, body, headers, **_):
        address = urlsplit(url)
        plural, _, name = address.path.partition("/namespaces/default/")[2].partition("/")
        objects, code = self.objects.get(plural, {}), 200
        if "watch=true" in address.query:
            return self._watch(address.query.partition("metadata.name%3D")[2].partition("&")[0])
        if address.path.endswith("/selfsubjectreviews"):
            answer = {"status": {"userInfo": {"username": "user-a"}}}
        elif method == "POST":
            answer = json.loads(body)
            answer["metadata"] = {"name": "new", "namespace": "default", "uid": "new"}
        elif not name:
            chosen = address.query.partition("metadata.name%3D")[2]
            items = [one for key, one in objects.items() if chosen in ("", key)]
            if (
                sweep := parse_qs(address.query)
                .get("labelSelector", [""])[0]
                .partition(f"{labels.SWEEP}=")[2]
            ):
                items = [one for one in items if one["metadata"].get("labels", {}).get(labels.SWEEP) == sweep]
            answer = {"metadata": {"resourceVersion": "1"}, "items": items}
        elif name not in objects:
            answer, code = {"details": {"name": name}}, 404
        else:
            answer = objects[name]
        if method == "PATCH" and code == 200:
            answer["metadata"]["annotations"] = json.loads(body)["metadata"]["annotations"]
            self.asked.append(name)
        if "PartialObjectMetadata" in headers.get("Accept", "") and code == 200 and "items" not in answer:
            answer = {"metadata": answer["metadata"]}
        return self._respond(json.dumps(answer).encode(), code)

    def _watch(self, name):
        self.when_asked()
        system = self.objects["tpusystems"][name]
        if name in self.surveys:
            request = system["metadata"].get("annotations", {}).get(labels.SURVEY_REQUEST)
            system["status"]["survey"] = {"request": request, **self.surveys[name]}
        return self._respond(json.dumps({"type": "MODIFIED", "object": system}).encode() + b"\n")

    def _respond(self, data, code=200):
        return urllib3.HTTPResponse(io.BytesIO(data), status=code, preload_content=False)

    def _store(self, plural, name, spec, status):
        metadata = {"name": name, "namespace": "default", "uid": name, "resourceVersion": "1"}
        status = {"observedGeneration": 1, **status}
        self.objects[plural][name] = {"metadata": metadata, "spec": spec, "status": status}
