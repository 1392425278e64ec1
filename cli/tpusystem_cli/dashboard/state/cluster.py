"""The dashboard's view of one cluster."""

import threading
from collections.abc import Callable, Hashable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.client.client import Client
from tpusystem.client.errors import Forbidden
from tpusystem.client.kube.kinds import RUNS, SYSTEMS, check_name
from tpusystem.client.kube.rights import user_name
from tpusystem.client.kube.server import Server
from tpusystem.client.systems.workers import Selection
from tpusystem_cli.dashboard.state.collection import Collection
from tpusystem_cli.dashboard.state.in_use import InUse
from tpusystem_cli.dashboard.state.jobs import Jobs
from tpusystem_cli.dashboard.state.log_copy import LogCopy
from tpusystem_cli.dashboard.state.refreshed import Refreshed

_Value = TypeVar("_Value")

_TIDY_SECONDS = 10
_CLOSING_SECONDS = 3


class Namespace:
    def __init__(self, server: Server, name: str) -> None:
        self.name = check_name(name)
        self.client = Client(server, name)
        self.runs = Collection(server, RUNS, TPURun, name)
        self.systems = Collection(server, SYSTEMS, TPUSystem, name)

    def close(self) -> None:
        self.runs.close()
        self.systems.close()


class Cluster:
    def __init__(self, server: Server, first_namespace: str, downloads: Path) -> None:
        self.server = server
        self.first_namespace = first_namespace
        self.downloads = downloads
        self.jobs = Jobs()
        self._namespaces = InUse[Namespace](600, 16, Namespace.close)
        self._logs = InUse[LogCopy](120, 12, LogCopy.close)
        self._values = InUse[Refreshed[Any]](60, 512)
        self._closed = threading.Event()
        self.namespace(first_namespace)
        threading.Thread(target=self._tidy, daemon=True).start()

    def namespace(self, name: str) -> Namespace:
        return self._namespaces.get(name, lambda: Namespace(self.server, name))

    def read(
        self, key: Hashable, read: Callable[[], _Value], seconds: float, wait: bool = True
    ) -> Refreshed[_Value]:
        """It is read again at most this often, however many tabs ask."""
        value = self._values.get(key, Refreshed)
        value.refresh(read, seconds)
        if wait:
            value.wait_briefly()
        return value

    def log(self, run: TPURun, workers: Selection | None) -> LogCopy:
        key = run.metadata.uid, workers
        if (log := self._logs.get(key, lambda: LogCopy(self.server, run, workers))).is_worth_another_try:
            self._logs.drop(key)
        return log

    def user(self) -> str | None:
        return self.read("user", lambda: user_name(self.server), 600).value

    def namespaces(self) -> list[str]:
        """Those that have a system, as far as the user may know."""

        def read() -> list[str]:
            names = {self.first_namespace}
            with suppress(Forbidden):
                names |= {
                    one["metadata"]["namespace"]
                    for one in self.server.items(SYSTEMS.path(), metadata_only=True)
                }
            return sorted(names)

        return self.read("namespaces", read, 30, wait=False).value or [self.first_namespace]

    def close(self) -> None:
        self._closed.set()
        self._namespaces.drop_unused(everything=True)
        # A log may have a reader pod to delete.
        for log in self._logs.drop_unused(everything=True):
            log.thread.join(_CLOSING_SECONDS)

    def _tidy(self) -> None:
        while not self._closed.wait(_TIDY_SECONDS):
            self._namespaces.drop_unused()
            self._logs.drop_unused()
            self._values.drop_unused()
