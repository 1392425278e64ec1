"""What goes wrong in the agent itself is reported in its own words."""

import pytest

from tests.cluster.tenant import until
from tpusystem.model.reports import Reason, Stage

pytestmark = pytest.mark.slow

UNREACHABLE = "Cannot reach the operator"


def fill_the_disk_for(path):
    path.unlink(missing_ok=True)
    path.symlink_to("/dev/full")


def test_a_full_disk_as_a_runtime_starts_is_a_fault_and_the_next_epoch_works(pod):
    fill_the_disk_for(pod.work / "chips.json")

    pod.begin_epoch()

    fault = pod.result().report.fault
    (pod.work / "chips.json").unlink()
    assert fault.reason is Reason.INITIALIZATION_FAILED
    assert "No space left on device. Free some of the node's disk" in fault.message
    pod.begin_epoch()
    assert pod.wait(lambda report: report.stage is Stage.VERIFIED or report.ended).fault is None


@pytest.mark.parametrize("warm", [False, True], ids=["Fresh", "Warm"])
def test_a_full_disk_as_a_run_starts_fails_its_start(pod, warm):
    fill_the_disk_for(pod.work / "context.json")

    fault = pod.run("python", "main.py", files={"main.py": ""}, warm=warm).report.fault

    (pod.work / "context.json").unlink()
    assert fault.reason is Reason.START_FAILED
    assert "No space left on device. Free some of the node's disk" in fault.message


def test_an_epoch_that_cannot_begin_ends_with_a_fault(new_pod):
    new_pod.work.chmod(0o500)

    fault = new_pod.start().run("true").report.fault

    assert fault.reason is Reason.INITIALIZATION_FAILED
    assert f"Permission denied: '{new_pod.work}" in fault.message
    assert UNREACHABLE not in new_pod.log()


def test_the_stop_is_confirmed_when_the_program_has_made_the_agents_files_unreadable(pod):
    script = "chmod 0 $TPUSYSTEM_STACKS; trap 'echo saved' TERM; (echo working; exec sleep 600) & wait"
    pod.submit("sh", "-c", script)
    pod.wait_for_output("working")

    pod.stop(30, with_stack=True)

    result = pod.result()
    assert (result.report.fault, result.out) == (None, ["working", "saved"])
    assert UNREACHABLE not in pod.log()
    assert pod.run("echo", "next").out == ["next"]


def test_only_a_network_error_is_logged_as_one(new_pod):
    token = new_pod.credentials / "token"
    token.unlink()
    new_pod.operator.report_status = 401

    new_pod.start()
    until(lambda: "Cannot read the pod's credentials" in new_pod.log(), new_pod.log)
    token.write_text("token")
    until(lambda: "The operator refused a report" in new_pod.log(), new_pod.log)

    assert UNREACHABLE not in new_pod.log()
    new_pod.operator.shutdown()
    new_pod.operator.server_close()
    until(lambda: UNREACHABLE in new_pod.log(), new_pod.log)
