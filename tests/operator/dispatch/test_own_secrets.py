"""A run's own secrets reach the agents that can open them, and the run goes to no others."""

from tests.operator.simulation.slices import system
from tests.operator.simulation.world import TEAM, team
from tpusystem.model.sealing import SealedSecrets


def sealed_for(*systems):
    keys = {name: {"name": "tpusystem.key.1", "sealed": f"for {name}"} for name in systems}
    return {"names": ["TOK"], "sealed": "values", "systems": keys}


def test_a_run_with_a_selector_waits_for_a_system_that_can_open_them():
    world = team("a", "b").submit("first", "b").settle()

    world.submit("own", TEAM, ownSecrets=sealed_for("b")).settle()
    assert world.running() == {"first": "b"}
    assert world.submit("plain", TEAM).settle().running() == {"first": "b", "plain": "a"}

    assert world.exit_programs(of="first").settle().running() == {"own": "b", "plain": "a"}
    programs = [agent.running.program for agent in world.agents.values()]
    assert {(one.secrets, one.own_secrets) for one in programs if one.name == "own"} == {
        ((), SealedSecrets(("TOK",), "values", "tpusystem.key.1", "for b"))
    }


def test_a_run_that_no_system_can_open_says_so():
    world = team("a").submit("any", TEAM, ownSecrets=sealed_for("gone"))

    runs = world.submit("named", "a", ownSecrets=sealed_for("gone")).settle().runs

    assert "cannot open its secrets. Submit it again." in runs["any"].status.message
    assert runs["named"].status.reason == "InvalidSpec"
    assert "encrypted for another system" in runs["named"].status.message


def test_a_spare_is_set_up_again_for_another_submitters_values():
    world = system("ab", slices=1, spareSlices=1)

    for name in ("first", "second"):
        world.submit(name, setup=["login"], ownSecrets=sealed_for("demo") | {"sealed": name}).after(1)
        given = [agent.processes.set_up for agent in world.agents.values() if agent.processes.set_up]
        assert [(one.own_secrets.values, one.own_secrets.values_key) for one in given] == [
            (name, "for demo")
        ] * 2
        world.exit_programs()
