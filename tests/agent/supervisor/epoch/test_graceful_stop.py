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


SAVES_WITH_ITS_PEERS = """
import signal, sys, time
import jax
from jax.experimental import multihost_utils
jax.distributed.initialize()
{handler}
multihost_utils.reached_preemption_sync_point(0)
print("working")
while not multihost_utils.reached_preemption_sync_point(int(time.monotonic() * 100)):
    time.sleep(0.01)
print("saved")
"""
HANDLER = "signal.signal(signal.SIGTERM, lambda *_: sys.exit(print('handled')))"


@pytest.mark.parametrize(("handler", "last_words"), [("", "working"), (HANDLER, "handled")])
def test_once_a_peer_is_dead_only_a_handler_gets_the_grace_period(pod, handler, last_words):
    pod.submit(sys.executable, "-c", SAVES_WITH_ITS_PEERS.format(handler=handler))
    pod.wait_for_output("working")

    pod.stop(600, peer_is_dead=True)

    assert pod.result().out[-1] == last_words
