import asyncio

from tests.operator.simulation.endpoint import calling
from tests.operator.simulation.world import ready
from tpusystem.model import wire
from tpusystem.model.reports import Report
from tpusystem_operator.agents import endpoint


def without_its_system():
    world = ready("2x2")
    pod = world.agent(0).pod_uid
    world.api.store("tpusystems", world.raw("tpusystems", "demo"), deleted=True)
    world.sync()
    return world, pod


async def post(world, pod, report):
    async with calling(world) as client:
        return (await client.post(wire.REPORT_PATH.format(pod=pod), data=wire.encode(report))).status


def test_an_agent_whose_system_is_gone_is_refused():
    assert asyncio.run(post(*without_its_system(), Report("1"))) == 403


def test_one_that_is_stopping_waits_for_its_answer_like_any_other_and_so_does_not_spin(monkeypatch):
    waits = []

    async def wait(request, poll):
        waits.append(poll.done())

    monkeypatch.setattr(endpoint, "_wait", wait)

    assert asyncio.run(post(*without_its_system(), Report("1", terminating=True))) == 204
    assert waits == [False]
