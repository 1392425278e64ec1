"""`client.session(name)`."""

import atexit
import hashlib
import textwrap
import threading
from collections.abc import Callable, Mapping
from typing import Any

from tpusystem.api.run import Start
from tpusystem.client.errors import Conflict, NotInstalled
from tpusystem.client.kube.rights import require_exec
from tpusystem.client.kube.server import Server
from tpusystem.client.runs.destination import Destination
from tpusystem.client.runs.run import Run
from tpusystem.client.runs.submission import Runs
from tpusystem.client.session import functions, results
from tpusystem.client.session.errors import SessionError
from tpusystem.client.session.files import Files
from tpusystem.client.session.keeper import RuntimeKeeper
from tpusystem.client.session.listener import Listener
from tpusystem.client.session.runtime import Runtime
from tpusystem.client.systems.lifecycle import Systems
from tpusystem.model import commands
from tpusystem.model.errors import byte_count
from tpusystem.remote.packets import LARGEST_REQUEST, Work

# Once the run has used up these restarts, the next cell starts another run.
_RESTARTS = 20


class Session:
    """One interpreter on every host of a system. Threads take turns."""

    def __init__(
        self,
        server: Server,
        systems: Systems,
        runs: Runs,
        system: str,
        fields: Mapping[str, Any],
        files: Files,
        timeout: float | None,
        listener: Listener,
        allow_pickle: bool = False,
    ) -> None:
        self.system = system
        self.allow_pickle = allow_pickle
        """Whether results come as pickles, with which the hosts can run any code on this machine."""
        self.listener = listener
        self._server, self._systems, self._runs = server, systems, runs
        self._fields = fields
        self._files = files
        self._timeout = timeout
        self._keeper = RuntimeKeeper(server, self._start_a_run, lambda: self.listener)
        self._runtime: Runtime | None = None
        self._turn = threading.Lock()
        self._is_closed = False
        atexit.register(self.close)

    @property
    def run(self) -> Run | None:
        """The TPURun that currently holds the session."""
        return self._keeper.run.handle if self._keeper.run else None

    def open(self) -> None:
        """Waits until it is ready. Every other method does that by itself."""
        with self._turn:
            self._ensure_runtime()

    def execute(self, code: str) -> None:
        """Runs statements on every host, and prints their output."""
        self._request(Work.EXECUTE, textwrap.dedent(code))

    def run_cell(self, code: str, number: int | None = None) -> None:
        """Runs code like `execute`, and shows its last expression and figures. `number` names the cell."""
        self._request(Work.CELL, code, **({"cell": number} if number else {}))

    def evaluate(self, expression: str) -> list[Any]:
        """Returns the expression's value on each host, by process index. Arrays come as NumPy arrays."""
        with self._turn:
            runtime = self._ensure_runtime()
            payload, as_data = _within_the_limit(_encoded(textwrap.dedent(expression))), not self.allow_pickle
            sizes = runtime.request(Work.EVALUATE, payload, as_data=as_data)
            return results.fetch(runtime.read, sizes, range(runtime.hosts), as_data)

    def call(self, function: Callable[..., Any], /, *arguments: Any, **options: Any) -> Any:
        """Calls one of your functions on every host, with its closure, and returns process 0's result."""
        with self._turn:
            runtime, call = self._ensure_runtime(), (function, arguments, options)
            payload = functions.dump(call, runtime.python, not runtime.has_cloudpickle, self._files.is_there)
            as_data = not self.allow_pickle
            sizes = runtime.request(Work.CALL, _within_the_limit(payload), as_data=as_data)
            runtime.has_cloudpickle = True
            return results.fetch(runtime.read, sizes, [0], as_data)[0]

    def sync(self) -> list[str]:
        """Sends the files that have changed, reloads their modules, and returns their paths."""
        with self._turn:
            return self._sync(self._ensure_runtime())

    def complete(self, before_the_cursor: str) -> list[str]:
        """Returns completions of the last word. It never waits for chips."""
        return self._ask(Work.COMPLETE, before_the_cursor) or []

    def inspect(self, dotted_name: str, detailed: bool = False) -> str:
        """Returns help on a name, with its source if `detailed`. It is empty for an unknown name."""
        return self._ask(Work.INSPECT, dotted_name, detailed) or ""

    def interrupt(self) -> None:
        """Interrupts the cell as Ctrl-C does. Call it from another thread."""
        self._keeper.wakeups.interrupt()

    def restart(self) -> None:
        """Discards all variables, and keeps the chips."""
        with self._turn:
            if runtime := self._keeper.live:
                runtime.restart()
            self._ensure_runtime()

    def close(self) -> None:
        """Ends the session, which frees the system for other runs."""
        self._is_closed = True
        atexit.unregister(self.close)
        self._keeper.close()

    def __enter__(self) -> "Session":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _request(self, work: Work, code: str, **fields: Any) -> None:
        payload = _within_the_limit(_encoded(code))
        with self._turn:
            self._ensure_runtime().request(work, payload, **fields)

    def _ask(self, work: Work, text: str, detailed: bool = False) -> Any:
        with self._turn:
            if not (runtime := self._keeper.live):
                return None
            sizes = runtime.request(work, _encoded(text), detailed=detailed, as_data=True)
            return results.fetch(runtime.read, sizes, [0], as_data=True)[0]

    def _ensure_runtime(self) -> Runtime:
        if self._is_closed:
            raise Conflict(f"This session on {self.system} is closed. Open another.")
        runtime = self._keeper.ensure_runtime(self._timeout)
        if runtime is not self._runtime:
            self._runtime = runtime
            self._files.note_new_runtime()
            if self._files.was_synced:
                self._sync(runtime)
        return runtime

    def _sync(self, runtime: Runtime) -> list[str]:
        changes = self._files.changes()
        if changes.written or changes.removed:
            self._files.note_sending(changes)
            runtime.request(Work.SYNC, changes.payload, removed=changes.removed)
        self._files.note_sent(changes)
        return sorted([*changes.written, *changes.removed])

    def _start_a_run(self, key: str) -> Run:
        system = self._systems.get(self.system)
        require_exec(self._server, system["metadata"]["namespace"], "A session")
        terms = {**self._fields["session"], "key_digest": hashlib.sha256(key.encode()).hexdigest()}
        own = {"command": commands.SESSION, "start": Start.WARM, "session": terms}
        run = self._runs.start(
            Destination([system]),
            {"max_restarts": _RESTARTS, **self._fields, **own},
            self._files.for_a_new_run(),
        )
        if "session" not in run.resource["spec"]:
            run.cancel()
            raise NotInstalled("The cluster has a release of tpusystem without sessions. Upgrade its chart.")
        return run


def _encoded(code: str) -> bytes:
    return code.removeprefix("\ufeff").encode(errors="surrogatepass")


def _within_the_limit(payload: bytes) -> bytes:
    if len(payload) > LARGEST_REQUEST:
        raise SessionError(
            f"The request takes {byte_count(len(payload))}, and the limit is {byte_count(LARGEST_REQUEST)}. "
            "Let the hosts read large data from a bucket or a volume."
        )
    return payload
