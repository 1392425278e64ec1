import asyncio
import itertools
import time

from tpusystem_sandbox.folder import SandboxFolder
from tpusystem_sandbox.kubelet.volumes import Volume

POD = {"metadata": {"namespace": "n", "name": "p", "uid": "u"}, "spec": {"serviceAccountName": "default"}}


class TokenIssuer:
    def __init__(self):
        self.serials = itertools.count(1)

    async def create(self, path, body):
        return {"status": {"token": f"token-{next(self.serials)}"}}


def test_a_token_is_renewed_late_in_its_life_and_before_it_expires(tmp_path, monkeypatch):
    sources = [{"serviceAccountToken": {"path": "token", "expirationSeconds": 600}}]
    spec = {"name": "v", "projected": {"sources": sources, "defaultMode": 0o644}}
    volume = Volume(TokenIssuer(), spec, tmp_path, SandboxFolder(tmp_path))

    def token_at(second):
        monkeypatch.setattr(time, "time", lambda: second)
        asyncio.run(volume.refresh(POD))
        return (tmp_path / "v" / "token").read_text()

    assert [token_at(second) for second in (0, 300, 540)] == ["token-1", "token-1", "token-2"]
