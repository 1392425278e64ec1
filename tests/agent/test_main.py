import signal

import pytest

pytestmark = pytest.mark.slow

AS_PID_1 = ["unshare", "--map-root-user", "--pid", "--fork", "--kill-child"]
SIGTERM_DURING_START_UP = """
import os, signal
os.register_at_fork(after_in_parent=lambda: os.kill(os.getpid(), signal.SIGTERM))
"""


def test_as_a_containers_first_process_it_heeds_sigterm_before_it_has_an_event_loop(new_pod):
    new_pod.start(AS_PID_1, before_main=SIGTERM_DURING_START_UP)

    assert new_pod.process.wait(60) == 128 + signal.SIGTERM


@pytest.mark.parametrize("warm", [False, True], ids=["Fresh", "Warm"])
def test_a_program_inherits_no_handler_and_no_mask(pod, warm):
    program = """
import signal
print(signal.getsignal(signal.SIGTERM) is signal.SIG_DFL, signal.pthread_sigmask(signal.SIG_BLOCK, []))
"""
    assert pod.run("python", "main.py", files={"main.py": program}, warm=warm).out == ["True set()"]
