import asyncio

import pytest

from tests.operator.simulation.endpoint import calling
from tests.operator.simulation.world import ready
from tpusystem.model import wire
from tpusystem.model.reports import Report
from tpusystem_operator.agents import endpoint
from tpusystem_operator.agents.sessions import Sessions


def without_its_system():
    world = ready("2x2")
    pod = world.agent(0).pod_uid
    world.api.store("tpusystems", world.raw("tpusystems", "demo"), deleted=True)
    world.sync()
    return world, pod


async def ask(world, method, path, body=None):
    async with calling(world) as client:
        return (await client.request(method, path, data=body)).status


def test_an_agent_whose_system_is_gone_gets_no_code():
    world, pod = without_its_system()

    assert asyncio.run(ask(world, "GET", wire.CHUNK_PATH.format(pod=pod, digest="0" * 64))) == 403


def test_its_reports_are_held_like_any_other_so_that_it_does_not_dial_again_and_again(monkeypatch):
    world, pod = without_its_system()
    waits = []

    async def wait(request, poll):
        waits.append(poll.done())

    monkeypatch.setattr(endpoint, "_wait", wait)

    assert asyncio.run(ask(world, "POST", wire.REPORT_PATH.format(pod=pod), wire.encode(Report("1")))) == 204
    assert waits == [False]


@pytest.mark.parametrize(("epoch", "hearings"), [(0, 7), (1000, 1)])
def test_only_before_its_first_epoch_does_an_open_request_count_as_contact(monkeypatch, epoch, hearings):
    world, heard = ready("2x2"), []
    monkeypatch.setattr(Sessions, "record_report", lambda *report: heard.append(report))
    monkeypatch.setattr(endpoint, "_WAIT_SECONDS", 0.02)
    monkeypatch.setattr(wire, "FIRST_POLL_SECONDS", 0.13)

    async def left_open():
        yield wire.encode(Report("1", epoch=epoch)) + b"\n"
        await asyncio.Event().wait()

    assert (
        asyncio.run(ask(world, "POST", wire.REPORT_PATH.format(pod=world.agent(0).pod_uid), left_open()))
        == 204
    )
    assert len(heard) == hearings
