import pytest

from tests.agent.pod import FIRST_AGENT
from tests.agent.supervisor.update.test_updater import IMPATIENT, agent_zip, offer
from tests.cluster.tenant import until

pytestmark = pytest.mark.slow


def test_an_order_that_waited_behind_another_lapses_when_a_run_begins(new_pod):
    pod = new_pod.start()
    gate = pod.folder / "gate"
    waits = f"import os, time\nwhile not os.path.exists({str(gate)!r}): time.sleep(0.01)\ndef main(): pass"
    first = offer(pod, agent_zip(waits))
    until((pod.work / "agents" / first / "agent.zip").exists, pod.log)
    second = offer(pod, agent_zip())
    pod.wait(lambda report: report.updating_to == second)
    pod.submit("sh", "-c", "echo started; exec sleep 600")
    pod.wait_for_output("started")

    gate.touch()

    report = pod.wait(lambda report: not report.updating_to)
    assert (report.agent, report.ended) == (FIRST_AGENT, False)
    pod.stop(0)


def test_an_agent_that_crashes_after_taking_over_is_a_failed_update(new_pod):
    pod = new_pod.start(before_main=f"assert sys.argv[-2] == {FIRST_AGENT!r}")
    digest = offer(pod, agent_zip())
    pod.process.wait(60)

    report = pod.start(before_main=IMPATIENT.format(600)).wait()

    assert (report.agent, report.updating_to) == (FIRST_AGENT, digest)
    assert "exited before it had reached the operator" in report.update_failure
    assert pod.run("echo", "still here").out == ["still here"]


def test_after_one_such_crash_the_update_is_soon_tried_again(new_pod):
    pod = new_pod.start(before_main=f"assert sys.argv[-2] == {FIRST_AGENT!r}")
    digest = offer(pod, agent_zip())
    pod.process.wait(60)

    pod.start(before_main=IMPATIENT.format(0.1)).wait(lambda report: not report.updating_to)
    pod.order_update(digest)

    assert pod.wait(lambda report: report.agent == digest)


def test_a_copy_that_never_ends_fails_the_update(new_pod):
    stuck = (
        "import asyncio; from tpusystem_agent.supervisor.update import updater; "
        "from tpusystem_agent.supervisor.lifecycle import Supervisor; "
        "updater._PREPARING_SECONDS, updater.FIRST_PAUSE_SECONDS = 3, 600; "
        "Supervisor._finish_writing = lambda _: asyncio.Event().wait()"
    )
    pod = new_pod.start(before_main=stuck)

    offer(pod, agent_zip())

    assert "not ready after 3 s" in pod.wait(lambda report: report.update_failure).update_failure
