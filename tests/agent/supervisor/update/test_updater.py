"""These pods run the working tree whichever zip they are given. The cluster's tests swap the code too."""

import io
import zipfile

import psutil
import pytest

from tests.agent.pod import FIRST_AGENT
from tests.cluster.tenant import until
from tpusystem.model import archive
from tpusystem.remote.places import Place
from tpusystem.remote.requests import Action, Request

pytestmark = pytest.mark.slow

WRITES = "echo weights > $TPUSYSTEM_OUTPUT_DIR/weights"
IMPATIENT = "from tpusystem_agent.supervisor.update import updater; updater.FIRST_PAUSE_SECONDS = {}"


def agent_zip(main="def main(): pass"):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as zipped:
        zipped.writestr("tpusystem_agent/__init__.py", "")
        zipped.writestr("tpusystem_agent/main.py", main)
    return buffer.getvalue()


def offer(pod, zipped, served=None):
    digest = archive.digest_of(zipped)
    pod.operator.chunks[digest] = served or zipped
    pod.order_update(digest)
    return digest


def updated(pod, zipped):
    digest = offer(pod, zipped)
    return pod.wait(lambda report: report.agent == digest and (pod.work / "update").resolve().name == digest)


def test_an_update_keeps_the_process_and_the_outputs_and_outlasts_a_restart(new_pod):
    pod = new_pod.start()
    before = pod.run("sh", "-c", WRITES).report
    old_children = psutil.Process(pod.process.pid).children()

    updated(pod, agent_zip("def main(): 'first'"))
    after = updated(pod, agent_zip("def main(): 'second'"))

    assert (pod.process.poll(), after.held) == (None, before.held) and after.boot > before.boot
    assert old_children and not any(child.is_running() for child in old_children)
    until(lambda: [folder.name for folder in (pod.work / "agents").iterdir()] == [after.agent])
    program = "import signal; print(signal.pthread_sigmask(signal.SIG_BLOCK, []))"
    assert pod.run("python", "main.py", files={"main.py": program}, warm=True).out == ["set()"]

    pod.process.terminate()
    pod.process.wait()
    assert pod.start().wait(lambda report: not report.terminating).agent == after.agent
    assert [path.read_text() for path in pod.work.rglob("weights")] == ["weights\n"]


@pytest.mark.parametrize(
    ("zipped", "served", "cause"),
    [
        (agent_zip(), agent_zip()[:-1], "the download was missing or damaged"),
        (b"no zip", None, "File is not a zip file"),
        (agent_zip("import of_a_later_python"), None, "does not start: ModuleNotFoundError"),
    ],
    ids=["damaged", "no zip", "does not start"],
)
def test_after_a_bad_update_the_old_agent_says_why_and_goes_on(new_pod, zipped, served, cause):
    pod = new_pod.start(before_main=IMPATIENT.format(600))

    offer(pod, zipped, served)

    assert cause in pod.wait(lambda report: report.update_failure).update_failure
    result = pod.run("echo", "still here")
    assert (result.out, result.report.agent) == (["still here"], FIRST_AGENT)
    assert not list(pod.work.glob("agents/*"))


def test_a_failed_update_is_tried_again(new_pod):
    pod = new_pod.start(before_main=IMPATIENT.format(0.1))
    digest = offer(pod, zipped := agent_zip(), served=b"damaged")
    pod.wait(lambda _: any(report.update_failure for report in pod.operator.reports))

    pod.operator.chunks[digest] = zipped

    assert pod.wait(lambda report: report.agent == digest)


def test_a_shell_or_a_copy_still_counts_as_a_visit_after_an_update(new_pod):
    pod = new_pod.start()
    pod.wait()
    place = Place(pod.work, Request(Action.DOWNLOAD))
    pod.wait(lambda report: report.visited)

    agent = updated(pod, agent_zip()).agent

    pod.wait(lambda report: report.visited and report.agent == agent)
    place.leave()
    pod.wait(lambda report: not report.visited)


def test_a_visitor_finds_the_last_run_after_an_update_and_after_a_restart(new_pod):
    def seen():
        place = Place(pod.work, Request(Action.DOWNLOAD))
        try:
            (source,) = place.sources("result")
            return source.path.read_text(), place.environment["SEED"], (place.directory() / "code").exists()
        finally:
            place.leave()

    pod = new_pod.start()
    pod.run("sh", "-c", "echo mine > result", files={"code": ""}, env={"SEED": "7"})
    agent = updated(pod, agent_zip()).agent

    assert seen() == ("mine\n", "7", True)

    pod.process.kill()
    pod.process.wait()
    boot = pod.operator.reports[-1].boot
    pod.start().wait(lambda report: report.boot > boot and report.agent == agent)
    assert seen() == ("mine\n", "7", True)
