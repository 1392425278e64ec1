from dataclasses import replace

from tests.operator.simulation.world import TEAM, ready, team
from tpusystem.model import labels

SERVE = {"port": 8000}


def report(world, name, is_ready):
    pod = world.runs[name].status.output_pod
    system = world.runs[name].system
    agent = world.agents[world.pods(system)[pod].uid].worker
    agent.update_report(attempt=replace(agent.report.attempt, ready=is_ready, has_served=True))
    return world.settle()


def leads_to(world, name):
    selector = world.raw("services", name)["spec"]["selector"]
    pods = world.api.objects["pods"].values()
    return [pod["metadata"]["name"] for pod in pods if selector.items() <= pod["metadata"]["labels"].items()]


def test_it_leads_to_process_0_only_while_that_is_ready_and_goes_with_the_run():
    world = ready().submit("model", serve=SERVE, maxRestarts=5).settle()
    assert (list(world.running()), leads_to(world, "model")) == (["model"], [])

    for _ in range(3):
        report(world, "model", True).restart_operator().sync()
        assert leads_to(world.operate(), "model") == [world.runs["model"].status.output_pod]
        assert leads_to(world.exit_programs(1).after(10), "model") == []

    assert world.running() and not world.cancel("model").after(40).raw("services", "model")


def test_it_follows_a_run_that_moves_and_one_that_resumes():
    world = team("a", "b").submit("model", TEAM, serve=SERVE).settle()
    first = report(world, "model", True).runs["model"].system
    world.remove_pool(f"pool-{first}")
    assert leads_to(world.after(400), "model") == []
    assert report(world, "model", True).runs["model"].system != first
    assert leads_to(world, "model") == [world.runs["model"].status.output_pod]

    world.exit_programs(1).after(10).submit("again", TEAM, serve=SERVE, resumeFrom="model").after(5)

    assert leads_to(report(world, "again", True), "model") == [world.runs["again"].status.output_pod]


def test_a_service_that_was_deleted_is_made_again():
    world = ready().submit("model", serve=SERVE).settle()
    world.api.store("services", report(world, "model", True).raw("services", "model"), deleted=True)
    assert leads_to(world.after(40), "model") == [world.runs["model"].status.output_pod]


def test_a_run_that_cannot_have_its_service_never_starts_and_touches_no_other():
    world = ready()
    theirs = world.api.store("services", {"metadata": {"name": "web", "namespace": "default"}, "spec": {}})
    world.refuse("POST", "services", lambda raw: raw["metadata"]["name"] == "denied")
    for name in ("web", "has.dots", "denied"):
        world.submit(name, serve=SERVE)

    statuses = [run.status for run in world.after(2).runs.values()]
    assert {(one.phase, one.reason, one.attempt) for one in statuses} == {("Failed", "ServiceRefused", 0)}
    assert list(world.api.objects["services"].values()) == [theirs]


def test_the_port_is_open_to_the_namespace_alone_while_the_run_lasts():
    def who_may_call():
        [policy] = world.api.objects["networkpolicies"].values()
        return [
            rule.get("from", "anybody")
            for rule in policy["spec"]["ingress"]
            for one in rule.get("ports", ())
            if one.get("port", 0) <= 8000 <= one.get("endPort", one.get("port", 0))
        ]

    world = ready().submit("model", serve=SERVE).settle()
    assert who_may_call() == [[{"podSelector": {}}]]
    assert world.raw("services", "model")["metadata"]["labels"] == {
        labels.SERVICE_OF: world.runs["model"].metadata.uid
    }
    world.cancel("model").after(40)
    assert who_may_call() == ["anybody"]
