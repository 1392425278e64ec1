"""A program's standard input, through the agent's control socket."""

import pytest

from tpusystem.remote.frames import FrameKind, frame
from tpusystem.remote.places import ASK_FOR_CONSOLE, ask_agent

pytestmark = [pytest.mark.slow, pytest.mark.parametrize("warm", [False, True], ids=["Fresh", "Warm"])]

READS_TWICE = 'import sys; print(sys.stdin.read(), repr(open("/dev/stdin").read()))'
AT_A_TERMINAL = """
import os
print(input(), [os.isatty(stream) for stream in range(3)], os.tcgetpgrp(0) == os.getpgrp())
"""


def last_line_given(pod, typed, program, **fields):
    pod.submit("python", "main.py", files={"main.py": program}, stdin=True, **fields)
    pod.wait(lambda report: report.attempt and "attach" in (report.attempt.waiting_for or ""))
    client, _ = ask_agent(pod.work, ASK_FOR_CONSOLE)
    with client:
        client.sendall(frame(FrameKind.DATA, typed) + frame(FrameKind.END))
        pod.release()
        return pod.result().out[-1]


def test_a_program_gets_piped_input_that_has_already_ended(pod, warm):
    assert last_line_given(pod, b"all of it", READS_TWICE, warm=warm) == "all of it ''"


def test_a_terminal_is_the_programs_own(pod, warm):
    shown = last_line_given(pod, b"typed\n", AT_A_TERMINAL, warm=warm, terminal=True)

    assert shown == "typed [True, True, True] True"
