import os
import sys

import pytest

from tests.environments import run
from tpusystem_agent.ipc import events
from tpusystem_agent.ipc.environment import EPOCH_DIR
from tpusystem_agent.supervisor.monitoring.event_reader import EventReader

ON_A_FULL_DISK = """
import contextlib, os, pathlib
from tpusystem_agent.ipc import events
from tpusystem_agent.supervisor.monitoring.event_reader import EventReader
reader = EventReader(pathlib.Path(events.path()).parent)
with contextlib.suppress(OSError), open(events.path() + "-filler", "wb", buffering=0) as filler:
    while True:
        filler.write(bytes(4096))
events.send(events.Exited(3), is_vital=True)
print(os.statvfs(events.path()).f_bavail, *(event.status for event in reader.read()))
"""

FROM_EVERYWHERE = """
import os, signal
from tpusystem_agent.ipc import events
signal.signal(signal.SIGALRM, lambda *_: events.send(events.CanSave()))
os.closerange(3, 1000)
child = os.fork()
signal.setitimer(signal.ITIMER_REAL, 0.001, 0.001)
for number in range(1000):
    events.send(events.ImportsTook(number))
signal.pause()
signal.setitimer(signal.ITIMER_REAL, 0)
child and os.wait()
"""


@pytest.fixture
def reader(tmp_path, monkeypatch):
    monkeypatch.setenv(EPOCH_DIR, str(tmp_path))
    return EventReader(tmp_path)


def append(data):
    with open(events.path(), "ab") as file:  # noqa: PTH123
        file.write(data)


def causes(reader):
    return [event.cause for event in reader.read()]


def test_each_event_is_read_once_even_if_it_arrives_in_parts(reader):
    text, read = "a\n\t\0\udc80é", []
    for byte in 2 * (events.head_of(events.SessionEnded(text)) + b"\0"):
        append(bytes([byte]))
        read += causes(reader)

    assert (read, reader.read()) == ([text, text], [])


@pytest.mark.parametrize(
    "damage",
    [
        events.head_of(events.SessionEnded("torn"))[:-9],
        events.head_of(events.SessionEnded(7)) + b"\0",
        b"\n('SessionEnded', {})\t\0\n('Unknown', {})\t\0\n(1, 2)\t\0\n7\t",
        b"\n" + b"(" * 5000 + b"\t\0",
        b"\xff" * (1 << 19),
    ],
    ids=["torn", "of a wrong type", "of no kind", "deep", "long"],
)
def test_damage_costs_only_itself(reader, damage):
    events.send(events.SessionEnded("before"))
    append(damage)
    events.send(events.SessionEnded("after"))

    assert causes(reader) == ["before", "after"]


def test_a_flood_takes_a_bounded_part_of_the_disk_and_leaves_room_for_an_exit(reader, tmp_path):
    for _ in range(3):
        for _ in range(300):
            events.send(events.SessionEnded("x" * 10_000))
        events.send(events.Exited(3), is_vital=True)

        assert (tmp_path / events.FILE).stat().st_blocks * 512 < events.MOST_UNREAD_BYTES
        *flood, last = reader.read()
        assert len(flood) > 90 and last.status == 3


def test_an_exit_is_noted_on_a_full_disk(tmp_path):
    script = 'mount -t tmpfs -o size=1m tmpfs "$0" && exec "$@"'
    command = "unshare", "--map-root-user", "--mount", "sh", "-c", script, tmp_path, sys.executable, "-c"

    assert run(*command, ON_A_FULL_DISK, env=os.environ | {EPOCH_DIR: str(tmp_path)}).stdout == "0 3\n"


def test_forks_and_signal_handlers_send_side_by_side(reader):
    run(sys.executable, "-c", FROM_EVERYWHERE)

    read = reader.read()
    pids = {event.pid for event in read if isinstance(event, events.CanSave)}
    numbers = [[one.seconds for one in read if one.pid == pid and hasattr(one, "seconds")] for pid in pids]
    assert numbers == 2 * [list(range(1000))]
