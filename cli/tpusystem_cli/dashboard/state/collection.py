"""A namespace's runs or systems, kept current by one watch."""

import threading
import time
from typing import Generic, TypeVar

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.client.errors import ClusterError, Malformed, Unreachable
from tpusystem.client.kube.hangup import Hangup
from tpusystem.client.kube.kinds import ResourceKind
from tpusystem.client.kube.parsing import parse
from tpusystem.client.kube.server import Resource, Server
from tpusystem.client.kube.watch import list_and_watch

_Model = TypeVar("_Model", TPURun, TPUSystem)

_PAUSE_SECONDS = 1
_PAUSE_SECONDS_IF_REFUSED = 3


class Collection(Generic[_Model]):
    def __init__(self, server: Server, kind: ResourceKind, model: type[_Model], namespace: str) -> None:
        self.has_answered = threading.Event()
        self.is_listed = False
        self.problem: ClusterError | None = None
        self.stale_since: float | None = None
        self._model: type[_Model] = model
        self._entries: dict[str, _Model | Malformed] = {}
        self._hangup = Hangup()
        threading.Thread(target=self._follow, args=(server, kind, namespace), daemon=True).start()

    def all(self) -> list[_Model]:
        return [one for one in self._entries.copy().values() if not isinstance(one, Malformed)]

    def malformed(self) -> list[Malformed]:
        return [one for one in self._entries.copy().values() if isinstance(one, Malformed)]

    def find(self, name: str) -> _Model | None:
        if isinstance(entry := self._entries.get(name), Malformed):
            raise Malformed(str(entry))
        return entry

    def wait_for(self, name: str) -> None:
        """For one that has just been created."""
        deadline = time.monotonic() + _PAUSE_SECONDS
        while name not in self._entries and time.monotonic() < deadline:
            time.sleep(0.02)

    def close(self) -> None:
        self._hangup.hang_up()

    def _follow(self, server: Server, kind: ResourceKind, namespace: str) -> None:
        while not self._hangup.happened.is_set():
            pause = _PAUSE_SECONDS
            try:
                for news in list_and_watch(server, kind, namespace, self._hangup):
                    self._take(news)
            except Exception as error:
                self.problem = error if isinstance(error, ClusterError) else ClusterError(repr(error))
                self.stale_since = self.stale_since or time.time()
                self.has_answered.set()
                pause = pause if isinstance(error, Unreachable) else _PAUSE_SECONDS_IF_REFUSED
            self._hangup.happened.wait(pause)

    def _take(self, news: list[Resource] | Resource) -> None:
        if isinstance(news, list):
            self._entries = {one["metadata"]["name"]: self._parsed(one) for one in news}
            self.is_listed, self.problem, self.stale_since = True, None, None
            self.has_answered.set()
        elif news["type"] == "DELETED":
            self._entries.pop(news["object"]["metadata"]["name"], None)
        else:
            self._entries[news["object"]["metadata"]["name"]] = self._parsed(news["object"])

    def _parsed(self, resource: Resource) -> _Model | Malformed:
        try:
            return parse(self._model, resource)
        except Malformed as error:
            return Malformed(str(error))
