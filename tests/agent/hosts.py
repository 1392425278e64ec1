"""Real JAX processes that play a run's hosts, each with a work folder of its own and no agent."""

import os
import socket
import subprocess
from contextlib import ExitStack

from tests.environments import ROOT
from tpusystem.model import environment
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.monitoring.program_events import ProgramEvents


def epoch_folder(folder, rank):
    return folder / f"work-{rank}" / "stacks"


def notices_in(epoch_dir):
    return {notice.reason.value: notice.message for notice in ProgramEvents(epoch_dir).notices()}


def run_on_hosts(hosts, folder, *command, **variables):
    """Each one's `CompletedProcess`. A command runs in its host's work folder."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        coordinator = f"127.0.0.1:{listener.getsockname()[1]}"
    with ExitStack() as stack:
        processes = []
        for rank in range(hosts):
            (epoch := epoch_folder(folder, rank)).mkdir(parents=True)
            own = {
                "PYTHONPATH": f"{ROOT / 'agent'}:{ROOT / 'lib'}",
                "JAX_PLATFORMS": "cpu",
                "JAX_NUM_CPU_DEVICES": "2",
                "TPU_SKIP_MDS_QUERY": "1",
                "NO_GCE_CHECK": "true",
                environment.COORDINATOR_ADDRESS: coordinator,
                environment.COORDINATOR_BIND_ADDRESS: coordinator,
                environment.RANK: str(rank),
                environment.WORLD_SIZE: str(hosts),
                environment.RUN_NAME: "train",
                # As in pods, one path leads to another folder on each host.
                environment.OUTPUT_DIR: "/proc/self/cwd/output",
                EPOCH_DIR: str(epoch),
            }
            out, err = (stack.enter_context(epoch.with_name(name).open("w+")) for name in ("out", "err"))
            options = {"env": os.environ | own | variables, "cwd": epoch.parent, "stdout": out, "stderr": err}
            process = stack.enter_context(subprocess.Popen(command, **options))
            stack.callback(process.kill)
            processes.append((process, out, err))
        return [_completed(*one) for one in processes]


def _completed(process, out, err):
    process.wait(600)
    out.seek(0), err.seek(0)
    return subprocess.CompletedProcess(process.args, process.returncode, out.read(), err.read())
