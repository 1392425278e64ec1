import asyncio
import subprocess
import sys

from tests.agent.failures.test_stack_text import MAIN, thread
from tests.cluster.tenant import until
from tpusystem_agent.failures import stack_text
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
