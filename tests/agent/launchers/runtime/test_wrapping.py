import pytest

from tests.agent.pod import Pod
from tpusystem.model.reports import Reason, Stage

pytestmark = pytest.mark.slow


def fault_of_the_checks(pod, must_wrap):
    pod.begin_epoch(must_wrap=must_wrap)
    return pod.wait(lambda report: report.stage is Stage.VERIFIED or report.fault).fault


def test_a_mesh_that_must_wrap_fails_when_libtpu_is_told_otherwise(tmp_path):
    with Pod(tmp_path, TPU_TOPOLOGY_WRAP="true,false,true") as pod:
        fault = fault_of_the_checks(pod.start(), must_wrap=True)

        assert fault.reason is Reason.TOPOLOGY_MISMATCH
        assert "does not wrap around" in fault.message
        assert "true,false,true" in fault.message
        assert fault_of_the_checks(pod, must_wrap=False) is None


def test_a_mesh_that_wraps_passes(tmp_path):
    with Pod(tmp_path, TPU_TOPOLOGY_WRAP="true,true,true") as pod:
        assert fault_of_the_checks(pod.start(), must_wrap=True) is None
