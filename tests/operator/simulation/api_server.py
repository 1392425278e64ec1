"""An API server in memory, behind the operator's real client. It can be away, refuse, and lose answers."""

import itertools
import json
from collections import defaultdict
from urllib.parse import unquote

from tpusystem.api.common import rfc3339
from tpusystem_operator.kube.client import ApiError, Kube


def _place_of(path):
    if "/namespaces/" in path:
        return [*map(unquote, path.partition("/namespaces/")[2].split("/")), None][:3]
    return [None, *path.split("/")[4:], None][:3]


class ApiServer(Kube):
    def __init__(self, clock):
        self.clock = clock
        self.objects = defaultdict(dict)
        """By plural, then by namespace and name. An object is never changed in place."""
        self.events = defaultdict(list)
        """By plural: each version of each object, and whether it was its deletion."""
        self.admission = []
        """Functions of the verb, the plural and the object, which raise `ApiError` to refuse."""
        self.requests, self.writes = [], 0
        self.writes_left = None
        """After that many, no request is answered."""
        self.loses_last_answer = False
        self._versions = itertools.count(1)

    def store(self, plural, raw, deleted=False):
        metadata = raw["metadata"] | {"resourceVersion": str(next(self._versions))}
        metadata.setdefault("uid", f"{plural}-{metadata['resourceVersion']}")
        raw, place = raw | {"metadata": metadata}, (metadata.get("namespace"), metadata["name"])
        self.objects[plural][place] = raw
        if deleted:
            del self.objects[plural][place]
        self.events[plural].append((raw, deleted))
        return raw

    def change(self, plural, raw, **parts):
        """Merges each part's keys into the object's. None removes a key."""
        merged = {name: raw.get(name, {}) | part for name, part in parts.items()}
        pruned = {name: {k: v for k, v in part.items() if v is not None} for name, part in merged.items()}
        return raw if raw | pruned == raw else self.store(plural, raw | pruned)

    def delete_pod(self, pod, grace_seconds=None):
        grace = grace_seconds or pod["spec"].get("terminationGracePeriodSeconds", 30)
        if "nodeName" not in pod["spec"]:
            return self.store("pods", pod, deleted=True)
        if grace >= pod["metadata"].get("deletionGracePeriodSeconds", grace + 1):
            return pod
        deletion = {"deletionTimestamp": rfc3339(self.clock() + grace), "deletionGracePeriodSeconds": grace}
        return self.change("pods", pod, metadata=deletion)

    def delete_slice(self, raw):
        """GKE's finalizer keeps it for a while."""
        return self.change("slices", raw, metadata={"deletionTimestamp": rfc3339(self.clock())})

    async def call(self, method, path, body=None, *, query=None, **_):
        if self.writes_left == 0:
            raise ApiError(0, "no answer")
        namespace, plural, name = _place_of(path)
        self.requests.append((method, path))
        stored = self.objects[plural].get((namespace, name))
        if plural == "configmaps" and method == "PATCH" and name != "tpusystem-usage":
            return body
        if plural == "networkpolicies":
            for admit in self.admission:
                admit(method, plural, body)
            return self.store(plural, body | {"metadata": (stored or body)["metadata"] | body["metadata"]})
        if stored is None and method != "POST":
            raise ApiError(404, "not found")
        if method == "GET":
            return stored
        # Through JSON, as it would go, so that nothing is remembered that a resource cannot hold.
        body = json.loads(json.dumps(body))
        if path.endswith("/status"):
            method, body = "STATUS", stored | {"status": body[1]["value"], "precondition": body[0]["value"]}
        for admit in self.admission:
            admit(method, plural, body if method in ("POST", "STATUS") else stored)
        if query and "dryRun" in query:
            return body
        answer = self._write(method, plural, stored, body)
        self.writes += 1
        if self.writes_left is not None:
            self.writes_left -= 1
            if self.writes_left == 0 and self.loses_last_answer:
                raise ApiError(0, "no answer")
        return answer

    def _write(self, method, plural, stored, body):
        if method == "STATUS":
            if body.pop("precondition") != stored["metadata"]["resourceVersion"]:
                raise ApiError(409, "changed")
            return self.store(plural, body)
        if method == "POST":
            if (body["metadata"].get("namespace"), body["metadata"]["name"]) in self.objects[plural]:
                raise ApiError(409, "exists")
            if plural == "tpususpects":
                body["metadata"]["generation"] = 1
            return self.store(plural, body)
        if method == "PUT":
            if body["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
                raise ApiError(409, "changed")
            return self.store(plural, body)
        if method == "PATCH" and plural == "configmaps":
            if body["metadata"]["resourceVersion"] != stored["metadata"]["resourceVersion"]:
                raise ApiError(409, "changed")
            return self.change(plural, stored, binaryData=body["binaryData"])
        if method == "PATCH":
            return self._patch_pod(stored, body)
        return self._delete(plural, stored, body)

    def _delete(self, plural, stored, body):
        if body["preconditions"]["uid"] not in (None, stored["metadata"]["uid"]):
            raise ApiError(409, "another object")
        if plural == "pods":
            return self.delete_pod(stored, body["gracePeriodSeconds"])
        if plural == "slices":
            return self.delete_slice(stored)
        return self.store(plural, stored, deleted=True)

    def _patch_pod(self, pod, patch):
        metadata, spec = patch["metadata"], patch.get("spec", {})
        if metadata["uid"] != pod["metadata"]["uid"]:
            raise ApiError(409, "another pod")
        for key in ("labels", "annotations"):
            metadata[key] = pod["metadata"].get(key, {}) | metadata.get(key, {})
        if spec:
            spec["nodeSelector"] = pod["spec"]["nodeSelector"] | spec.get("nodeSelector", {})
            opened = spec["schedulingGates"][0]["name"]
            spec["schedulingGates"] = [
                g for g in pod["spec"].get("schedulingGates", ()) if g["name"] != opened
            ]
        return self.change("pods", pod, metadata=metadata, spec=spec)
