"""A real client's session and a real host's interpreter, with nothing between them."""

import linecache
import sys
from types import SimpleNamespace

import pytest

from tpusystem.client.session.files import Files
from tpusystem.client.session.listener import Listener
from tpusystem.client.session.session import Session
from tpusystem.client.upload.file_choice import FileChoice
from tpusystem.remote.packets import CLOUDPICKLE, Packet, Topic
from tpusystem_agent.injected.imports.observing import audit
from tpusystem_agent.session.interpreter import display
from tpusystem_agent.session.interpreter.interpreter import Interpreter


class DirectRuntime:
    hosts, python, has_cloudpickle = 1, sys.version_info[:2], False

    def __init__(self, interpreter):
        self.interpreter = interpreter

    def request(self, work, payload, **fields):
        request = Packet.decode(Packet(Topic.REQUEST, {"work": work, **fields}, payload).encode())
        self.result = self.interpreter.carry_out(request)
        return [self.result and self.result.first_sizes]

    def read(self, ranges):
        return {0: b"".join(self.result.read(*rest) for _, *rest in ranges)}


class Bench:
    def __init__(self, folder, patch):
        self.local, self.remote = folder / "local", folder / "remote"
        self.local.mkdir()
        self.remote.mkdir()
        self._modules = set(sys.modules)
        patch.setitem(sys.modules, "__main__", sys.modules["__main__"])
        patch.setattr(sys, "argv", sys.argv)
        patch.setattr(sys, "meta_path", list(sys.meta_path))
        patch.setattr(audit, "_listeners", [])
        patch.setattr(sys, "path", [str(self.remote), *sys.path])
        patch.setattr(sys, "dont_write_bytecode", False)
        patch.setattr(display, "install", lambda _: None)
        patch.chdir(self.remote)
        self.runtime = DirectRuntime(Interpreter(0, self.remote, None, None))
        self.session = Session(
            None, None, None, "demo", {}, Files(self.local, FileChoice()), None, Listener()
        )
        self.session._keeper = SimpleNamespace(
            ensure_runtime=lambda _: self.runtime, live=self.runtime, close=lambda: None
        )

    def sync(self, files):
        """None deletes a file."""
        for name, text in files.items():
            if text is None:
                (self.local / name).unlink(missing_ok=True)
            else:
                (self.local / name).parent.mkdir(parents=True, exist_ok=True)
                (self.local / name).write_text(text)
        return self.session.sync()

    def close(self):
        self.session.close()
        self.runtime.interpreter._reloader._reads.pause()
        for name in sys.modules.keys() - self._modules:
            names = vars(sys.modules[name])
            place = names.get("__file__") or getattr(names.get("__path__"), "_path", "")
            if name == CLOUDPICKLE or str(self.remote) in str(place):
                del sys.modules[name]
        linecache.clearcache()


@pytest.fixture
def bench(tmp_path, monkeypatch):
    yield (made := Bench(tmp_path, monkeypatch))
    made.close()
