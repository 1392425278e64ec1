import subprocess
import sys

from tpusystem.client.pod_exec import remote_code
from tpusystem.model import wire
from tpusystem.remote.frames import FrameKind, frame
from tpusystem.remote.requests import Action, Request


def test_the_code_that_the_client_sends_is_all_that_a_download_needs(tmp_path, monkeypatch):
    monkeypatch.setattr(wire, "WORK", str(tmp_path))
    (tmp_path / "file").write_text("content")
    request = Request(Action.DOWNLOAD, path=str(tmp_path / "file"))
    command = remote_code.with_the_clients_code(sys.executable, request)

    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pod:
        pod.stdin.write(remote_code.zipped() + frame(FrameKind.PING))
        pod.stdin.flush()
        output = b""
        while b'"done"' not in output and (more := pod.stdout.read1()):
            output += more

    assert frame(FrameKind.DATA, b"content") in output
