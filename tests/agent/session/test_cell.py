from dataclasses import asdict

from tpusystem.remote.packets import Packet, Topic
from tpusystem_agent.injected.recorder.recording import Position
from tpusystem_agent.session.hub.cell import STRANDED_SECONDS, Cell

ERROR = {"name": "ValueError", "message": "no", "traceback": "..."}


def hear(cell, process, now, topic=Topic.POSITION, fields=None, **position):
    packet = Packet(topic, {"number": 1, "position": asdict(Position(**position)), **(fields or {})})
    cell.note(process, packet, now)


def test_a_host_that_waits_for_a_launch_that_another_never_made_is_stranded():
    cell = Cell(1, hosts=2, ask_seconds=0.2)
    hear(cell, 1, 1, Topic.DONE, {"error": ERROR}, launches=4)
    hear(cell, 0, 1, launches=5, is_pending=True)
    assert cell.for_the_client(2) is None

    hear(cell, 0, 1 + STRANDED_SECONDS, launches=5, is_pending=True)
    done = cell.for_the_client(1 + STRANDED_SECONDS)

    assert (done.topic, done["waiting"], done["missing"]) == (Topic.DONE, [0], [1])


def test_a_host_that_only_takes_longer_is_not_and_the_error_is_told_meanwhile():
    cell = Cell(1, hosts=2, ask_seconds=0.2)
    hear(cell, 1, 1, Topic.DONE, {"error": ERROR}, launches=5)
    for now in (1, 600):
        hear(cell, 0, now, launches=5, is_pending=True)

    assert cell.for_the_client(600).topic == Topic.RAISED
    assert cell.for_the_client(601) is None


def test_an_interrupt_stops_hosts_that_are_apart_one_launch_past_the_foremost():
    cell = Cell(1, hosts=2, ask_seconds=100)
    cell.interrupt(1)
    assert [one.topic for one in cell.for_the_hosts(1)] == [Topic.HOLD]
    hear(cell, 0, 1, fields={"is_held": True}, launches=7, is_launching=True)
    assert not list(cell.for_the_hosts(1))

    hear(cell, 1, 1, fields={"is_held": True}, launches=30, is_launching=True)

    assert [(one.topic, one["launch"]) for one in cell.for_the_hosts(1)] == [(Topic.STOP_AT, 31)]
