import sys

import pytest

pytestmark = pytest.mark.slow

UPLOAD = "sleep 0.5 && echo uploaded"
HANDS_OVER = f"""
import signal, subprocess, sys, time
def hand_over(*_):
    subprocess.Popen(["sh", "-c", "{UPLOAD}"])
    sys.exit()
signal.signal(signal.SIGTERM, hand_over)
subprocess.Popen(["sleep", "600"])
print("working")
time.sleep(600)
"""


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-c", f'trap "{UPLOAD}; exit" TERM; (echo working; exec sleep 600) & wait'],
        [sys.executable, "-c", HANDS_OVER],
    ],
    ids=["a shell's trap", "the orphan of a handler"],
)
def test_what_starts_after_sigterm_gets_the_grace_period_and_the_rest_do_not(pod, command):
    pod.submit(*command)
    pod.wait_for_output("working")

    pod.stop(600)

    assert pod.result().out == ["working", "uploaded"]


def test_what_starts_after_sigterm_is_killed_when_the_grace_period_ends(pod):
    pod.submit("bash", "-c", 'trap "echo trapped; sleep 600" TERM; (echo working; exec sleep 600) & wait')
    pod.wait_for_output("working")

    pod.stop(2)

    assert pod.result().out == ["working", "trapped"]
