"""Requests to the API server in plain JSON, and its refusals as our errors.

The library's typed models cost a millisecond per pod, and know nothing of our resources.
"""

import json
from collections.abc import Callable, Generator, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from http import HTTPStatus
from typing import TYPE_CHECKING, Any
from urllib.parse import urlencode, urlsplit

import urllib3

from tpusystem.api.common import GROUP
from tpusystem.client.errors import ClusterError, Conflict, Forbidden, NotFound, NotInstalled, Unreachable
from tpusystem.client.kube import interruptible
from tpusystem.client.kube.decoding import decode
from tpusystem.client.kube.hangup import Hangup

if TYPE_CHECKING:
    from tpusystem.client.kube.websocket import WebSocket

Resource = dict[str, Any]

PARALLEL_REQUESTS = 8

_STREAMS = 64
_CONNECT_GATEWAY = "connectgateway.googleapis.com"
# Its quota is 10, which watches and logs count against too.
_STREAMS_THROUGH_THE_GATEWAY = 8
_CONNECT_SECONDS = 10
_ANSWER_SECONDS = 60
_PAGE = 500
_METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
_METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
# Only a throttled request is known to have had no effect, so only that is sent again.
_RETRIES = urllib3.Retry(
    total=5,
    connect=False,
    read=False,
    other=0,
    allowed_methods=None,
    status_forcelist=[HTTPStatus.TOO_MANY_REQUESTS],
    respect_retry_after_header=False,
    backoff_factor=0.5,
    raise_on_status=False,
)


class Server:
    def __init__(
        self,
        address: str,
        pool: urllib3.PoolManager,
        authorization: Callable[[], str | None],
        websocket_route: Callable[[], dict[str, Any]] = dict,
    ) -> None:
        self.address = address.rstrip("/")
        self._pool = pool
        self._authorization = authorization
        self._websocket_route = websocket_route

    @property
    def most_streams(self) -> int:
        """How many streams to pods one command may have open at once."""
        is_gateway = (urlsplit(self.address).hostname or "").endswith(_CONNECT_GATEWAY)
        return _STREAMS_THROUGH_THE_GATEWAY if is_gateway else _STREAMS

    def get(self, path: str, **query: object) -> Resource:
        return self._json("GET", path, query)

    def find(self, path: str) -> Resource | None:
        with suppress(NotFound):
            return self.get(path)
        return None

    def items(self, path: str, metadata_only: bool = False, **query: object) -> Iterator[Resource]:
        headers = {"Accept": _METADATA_LIST} if metadata_only else {}
        query["limit"] = _PAGE
        while True:
            page = self._json("GET", path, query, headers=headers)
            yield from page["items"] or ()
            # The continue token carries the resource version, so later pages must not name one.
            query = {name: value for name, value in query.items() if not name.startswith("resourceVersion")}
            query["continue"] = page["metadata"].get("continue")
            if not query["continue"]:
                return

    def create(self, path: str, resource: Resource) -> Resource:
        return self._json("POST", path, {}, resource, {"Content-Type": "application/json"})

    def patch(
        self,
        path: str,
        change: Resource | list[Resource],
        strategic: bool = False,
        metadata_only: bool = False,
    ) -> Resource:
        """A mapping is merged into the resource, with `strategic` its lists too. A list is a JSON Patch."""
        flavour = "json" if isinstance(change, list) else "strategic-merge" if strategic else "merge"
        headers = {"Content-Type": f"application/{flavour}-patch+json"}
        return self._json(
            "PATCH", path, {}, change, headers | ({"Accept": _METADATA} if metadata_only else {})
        )

    def delete(self, path: str, version: str | None = None) -> None:
        """With `version`, raises `Conflict` if the resource has changed since then."""
        options = {"preconditions": {"resourceVersion": version}} if version else None
        with suppress(NotFound):
            self._json("DELETE", path, {}, options, {"Content-Type": "application/json"})

    def lines(
        self,
        path: str,
        query: Mapping[str, object],
        silence: float = _ANSWER_SECONDS,
        hangup: Hangup | None = None,
    ) -> Iterator[list[bytes]]:
        """Yields a response's whole lines in batches. `silence` is the read timeout in seconds."""
        return interruptible.items_of(self._lines(path, query, silence, hangup or Hangup()))

    def _lines(
        self, path: str, query: Mapping[str, object], silence: float, hangup: Hangup
    ) -> Generator[list[bytes], None, None]:
        with self._connected():
            response = self._send("GET", path, query, None, {}, silence)
            with closing(response), hangup.covering(response.shutdown):
                rest = b""
                # Shutting a socket also strips its TLS, so what is read after that is ciphertext.
                while (chunk := response.read1(1 << 16)) and not hangup.happened.is_set():
                    *whole, rest = (rest + chunk).split(b"\n")
                    yield whole

    def websocket(self, path: str, query: Mapping[str, object], protocol: str) -> "WebSocket":
        # This is imported late, because it would slow the start of every command.
        from tpusystem.client.kube.websocket import HandshakeRefused, WebSocket

        authorization = self._authorization()
        headers = {"Authorization": authorization} if authorization else {}
        url = f"ws{self.address.removeprefix('http')}{path}?{urlencode(query, doseq=True)}"
        with self._connected():
            try:
                return WebSocket(url, protocol, headers, **self._websocket_route())
            except HandshakeRefused as refused:
                raise self._refusal(path, refused.status, refused.body) from None

    def close(self) -> None:
        self._pool.clear()

    def _json(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: object = None,
        headers: Mapping[str, str] | None = None,
    ) -> Resource:
        with self._connected():
            answer = self._send(method, path, query, body, headers or {}, _ANSWER_SECONDS).data
        try:
            return decode(answer)
        except (TypeError, ValueError):
            raise ClusterError(
                f"{self.address} does not answer as a Kubernetes API server. Check your kubeconfig."
            ) from None

    def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, object],
        body: object,
        headers: Mapping[str, str],
        silence: float,
    ) -> urllib3.BaseHTTPResponse:
        headers = {"User-Agent": "tpusystem", **headers}
        if authorization := self._authorization():
            headers["Authorization"] = authorization
        parameters = urlencode({key: value for key, value in query.items() if value is not None})
        response = self._pool.request(
            method,
            f"{self.address}{path}?{parameters}",
            body=None if body is None else json.dumps(body),
            headers=headers,
            timeout=urllib3.Timeout(connect=_CONNECT_SECONDS, read=silence),
            retries=_RETRIES,
            redirect=False,
            preload_content=False,
        )
        if response.status >= HTTPStatus.MULTIPLE_CHOICES:
            raise self._refusal(path, response.status, response.data)
        return response

    @contextmanager
    def _connected(self) -> Iterator[None]:
        try:
            yield
        except (urllib3.exceptions.HTTPError, OSError) as error:
            root: BaseException = error
            while deeper := root.__cause__:
                root = deeper
            cause = getattr(root, "strerror", None) or str(root) or "no answer"
            raise Unreachable(
                f"Cannot reach the cluster at {self.address}: {cause}. Check KUBECONFIG and --context."
            ) from error

    def _refusal(self, path: str, code: int, answer: bytes) -> ClusterError:
        try:
            status = dict(json.loads(answer))
        except (TypeError, ValueError):
            status = {}
        said = " ".join(str(status.get("message", f"HTTP status {code}")).split()).rstrip(".")
        details = status.get("details") or {}
        if code == HTTPStatus.UNAUTHORIZED:
            return Forbidden(f"The cluster at {self.address} does not accept your credentials. Log in again.")
        if code == HTTPStatus.FORBIDDEN and '"system:anonymous"' in said:
            return Forbidden(
                f"The cluster at {self.address} got no credentials. Check the user in your kubeconfig."
            )
        if code == HTTPStatus.FORBIDDEN:
            return Forbidden(
                f"Not allowed: {said}. `kubectl tpu doctor` lists the permissions that you need."
            )
        if code == HTTPStatus.NOT_FOUND and path.startswith(f"/apis/{GROUP}/") and "name" not in details:
            return NotInstalled(
                f"tpusystem is not installed in the cluster at {self.address}: its CRDs are missing. "
                "Install the Helm chart, or choose another cluster with --context."
            )
        if code == HTTPStatus.NOT_FOUND and details.get("kind") == "namespaces":
            return NotFound(f"There is no namespace {details['name']}. Create it, or choose another with -n.")
        if code == HTTPStatus.TOO_MANY_REQUESTS or code >= HTTPStatus.INTERNAL_SERVER_ERROR:
            return Unreachable(f"The cluster at {self.address} could not answer: {said}.")
        kinds: dict[int, type[ClusterError]] = {HTTPStatus.NOT_FOUND: NotFound, HTTPStatus.CONFLICT: Conflict}
        return kinds.get(code, ClusterError)(f"The cluster refused the request: {said}.")
