from tests.operator.simulation.world import ready
from tpusystem.model import commands, labels
from tpusystem.model.reports import Attempt

SESSION = {
    "command": list(commands.SESSION),
    "start": "Warm",
    "session": {"keyDigest": "a" * 64, "idleSeconds": 60},
}


def with_a_session():
    return ready("2x4").submit("notebook", owner="user-a", **SESSION).settle()


def ask_for_a_restart(world, name, attempt):
    world.api.change(
        "tpuruns",
        world.raw("tpuruns", name),
        metadata={"annotations": {labels.RESTART_REQUEST: str(attempt)}},
    )
    for processes in world.settle().programs():
        if processes.stopping:
            processes.end()
    return world.settle().runs[name].status


def test_every_worker_gets_the_terms():
    terms = {processes.program.session for processes in with_a_session().programs()}

    assert [(one.key_digest, one.idle_seconds, one.owner) for one in terms] == [("a" * 64, 60, "user-a")]


def test_a_restart_spends_nothing_keeps_its_turn_and_happens_once():
    world = with_a_session().submit("next")

    status = ask_for_a_restart(world, "notebook", 1)

    assert (status.phase, status.attempt, status.restarts, status.interruptions) == ("Running", 2, 0, 0)
    assert world.restart_operator().after(100).runs["notebook"].status.attempt == 2
    assert world.runs["next"].status.phase == "Queued"


def test_only_a_session_can_be_restarted_that_way():
    status = ask_for_a_restart(ready("2x4").submit("train").settle(), "train", 1)

    assert (status.phase, status.attempt) == ("Running", 1)


def test_one_workers_word_ends_it_even_if_the_others_are_stuck():
    world = with_a_session().submit("next")
    ending = Attempt(world.runs["notebook"].metadata.uid, 1, session_end="it had been idle\x1b for 60 s")

    world.agent(0).running.end(attempt=ending)
    status = world.after(100).runs["notebook"].status

    assert (status.phase, status.reason) == ("Succeeded", "SessionEnded")
    assert "it had been idle" in status.message and "\x1b" not in status.message
    assert world.runs["next"].status.phase == "Running"
