import asyncio
import os
import signal
import subprocess
import sys
from contextlib import contextmanager

import pytest

from tests.agent.failures.test_stack_text import MAIN, thread
from tests.cluster.tenant import until
from tpusystem_agent.failures import stack_text
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.processes import children, stacks

TORN = thread(("/code/model.py", "step")).removesuffix("\n") + "  <invalid frame>\n"
ANSWERS = f"""
import os, signal, sys, time
from tpusystem_agent.ipc.process_files import STACK_SIGNAL
answers = iter({[TORN, TORN, thread(MAIN)]!r})
signal.signal(STACK_SIGNAL, lambda *_: print(next(answers), file=file, flush=True))
file = open(f"{{sys.argv[1]}}/{{os.getpid()}}", "a")
time.sleep(600)
"""


def test_a_dump_that_a_running_thread_has_torn_is_asked_for_again(tmp_path):
    with subprocess.Popen([sys.executable, "-c", ANSWERS, tmp_path]) as program:
        try:
            until((tmp_path / str(program.pid)).exists)
            [dump] = asyncio.run(stacks.dumps([children.Process(program.pid, 0, False)], tmp_path, {}))
        finally:
            program.kill()

    assert stack_text.place(dump) == "<module>, train.py:7"


PROGRAM = """
import ctypes, sys, threading, time
from tpusystem_agent.injected import stack_dumps

def nest(depth):
    return sum(one for one in [nest(depth - 1)]) if depth else eval("(lambda: 1)()")

def load_data():
    while True:
        for depth in (3, 15, 30):
            nest(depth)

def wait_in_native_code(library):
    library(None).system(b"echo; cat")

stack_dumps.answer_in_the_main_thread()
if sys.argv[1] == "True":
    stack_dumps.answer_in_a_thread()
threading.Thread(target=load_data).start()
if sys.argv[2] == "python":
    print(flush=True)
    threading.Event().wait()
wait_in_native_code(getattr(ctypes, sys.argv[2]))
"""


@contextmanager
def busy_program(folder, has_thread, main_is_in):
    (script := folder / "train.py").write_text(PROGRAM)
    command, env = (
        [sys.executable, script, str(has_thread), main_is_in],
        {**os.environ, EPOCH_DIR: str(folder)},
    )
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        try:
            program.stdout.readline()
            yield program
        finally:
            program.kill()


def capture(program, folder, frozen=False):
    return asyncio.run(stacks.capture([children.Process(program.pid, 0, frozen)], folder, {}))


@pytest.mark.slow
@pytest.mark.parametrize(("has_thread", "main_is_in"), [(False, "python"), (True, "CDLL")])
def test_asking_for_stacks_does_not_crash_a_program_whose_threads_are_busy(tmp_path, has_thread, main_is_in):
    with busy_program(tmp_path, has_thread, main_is_in) as program:
        for number in range(150):
            if frozen := number % 5 == 1:
                program.send_signal(signal.SIGSTOP)
                os.waitid(os.P_PID, program.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)

            assert "in load_data" in capture(program, tmp_path, frozen)
            assert program.poll() is None


@pytest.mark.parametrize(
    ("has_thread", "library", "shows_others"), [(True, "PyDLL", True), (False, "CDLL", False)]
)
def test_a_main_thread_in_native_code_is_shown_with_the_threads_that_cannot_move(
    tmp_path, has_thread, library, shows_others
):
    with busy_program(tmp_path, has_thread, library) as program:
        text = capture(program, tmp_path)

    main, _, others = text.partition("\nThread:")
    assert main.startswith("Main thread:") and "in wait_in_native_code" in main
    assert ("in load_data" in others) == shows_others


REUSES_DESCRIPTORS = """
import os, signal, sys
from tpusystem_agent.injected import stack_dumps

stack_dumps.answer_in_the_main_thread()
if sys.argv[1] == "True":
    stack_dumps.answer_in_a_thread()
os.closerange(3, 1024)
result = open(sys.argv[2], "w")
print(flush=True)
sys.stdin.read()
signal.raise_signal(signal.SIGCONT)
result.write("42")
result.close()
"""


@pytest.mark.parametrize("has_thread", [False, True])
def test_stacks_are_never_written_to_a_file_that_took_the_dumps_descriptor(tmp_path, has_thread):
    command = [sys.executable, "-c", REUSES_DESCRIPTORS, str(has_thread), tmp_path / "result"]
    env = {**os.environ, EPOCH_DIR: str(tmp_path)}
    with subprocess.Popen(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as program:
        program.stdout.readline()
        capture(program, tmp_path)

    assert (program.returncode, (tmp_path / "result").read_text()) == (0, "42")
