import os
import sys

from tests.environments import run
from tpusystem_agent.ipc.environment import EPOCH_DIR

LONG_RUN = """
import pathlib
from tpusystem_agent.ipc import events
from tpusystem_agent.supervisor.monitoring.event_reader import EventReader
reader, count = EventReader(pathlib.Path(events.path()).parent), 0
for _ in range(500):
    events.send(events.SessionEnded("x" * 10_000))
    count += len(reader.read())
print(count)
"""


def test_no_event_of_a_long_run_is_dropped_on_a_disk_without_holes(tmp_path):
    script = 'mount -t ramfs ramfs "$0" && exec "$@"'
    command = "unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path, sys.executable, "-c"

    assert run(*command, LONG_RUN, env=os.environ | {EPOCH_DIR: str(tmp_path)}).stdout == "500\n"
