"""The installed operator, and receivers of the tests' own."""

import json

import pytest

from tests.cluster import replicas
from tests.cluster.tenant import until
from tests.receivers import Mailbox, Webhook

FAILS = "import sys; sys.exit('<!channel> see https://example.com *now*')"


@pytest.fixture(scope="module")
def receivers(sandbox, module_tenant):
    with Webhook() as team, Webhook() as slow, Mailbox() as mail, Webhook() as leads:
        addresses = {
            "team": f"{team.address}\n",
            "slow": slow.address,
            "mail": mail.address,
            "leads": leads.address,
        }
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "tpusystem-notifications"}}
        sandbox.kubectl(
            "apply", "-n", "tpusystem", "-f", "-", input=json.dumps(secret | {"stringData": addresses})
        )
        channels = {"team": {"defaultFor": [module_tenant.namespace]}, "slow": {}, "mail": {}, "leads": {}}
        try:
            sandbox.install_operator(
                {"notifications": {"channels": channels, "pauseSeconds": 0, "idleSeconds": 1}}
            )
            replicas.wait_until_caught_up(sandbox)
            module_tenant.add_pool("v5e:2x2")
            module_tenant.system("demo", topology="2x2", notify=["leads", "leeds"])
            module_tenant.ready("demo")
            yield team, slow, mail, leads
        finally:
            sandbox.install_operator()
            sandbox.kubectl("delete", "secret", "tpusystem-notifications", "-n", "tpusystem")
            replicas.wait_until_caught_up(sandbox)


def marked(tenant, run, channel="team"):
    tenant.wait(
        run, lambda status: f"{channel}/ended" in status.get("notifications", {}).get("sent", ()), "tpur"
    )


def test_idle_chips_are_announced_once_however_often_status_is_written(module_tenant, receivers):
    leads = receivers[3]
    status = module_tenant.wait("demo", lambda status: "leads/idle" in str(status.get("notifications")))

    module_tenant.tpu("top", "demo")

    assert module_tenant.status("demo")["notifications"] == status["notifications"]
    [message] = leads.messages
    assert "has held 4 idle chips" in message and "Next: kubectl tpu shutdown" in message
    assert "leeds" in module_tenant.wait_for_event("demo", "UnknownChannel")["message"]


def test_a_failure_reaches_the_default_channel_as_text_with_the_next_command(module_tenant, receivers):
    marked(module_tenant, module_tenant.run("demo", FAILS, name="broken"))

    [message] = receivers[0].about("/broken")
    assert message.startswith(f"The run {module_tenant.namespace}/broken has failed: ProgramFailed")
    assert message.endswith(f"Next: kubectl tpu why -n {module_tenant.namespace} broken")
    assert "!channel" in message and not any(markup in message for markup in ("<!", "https://", "*"))


def test_notify_picks_others_and_a_receiver_that_never_answers_holds_up_nothing(
    module_tenant, receivers, tmp_path
):
    team, slow, mail, _ = receivers
    slow.answers.clear()
    flags = ["--notify=slow", "--notify=mail", "--notify=tema", "--no-files", "-d"]

    said = module_tenant.tpu("run", "demo", "--name=picky", *flags, "--", "true", cwd=tmp_path).stderr
    marked(module_tenant, "picky", "mail")
    marked(module_tenant, module_tenant.run("demo", command=["true"]))

    assert "Nobody is notified through tema" in said and "It has leads, mail, slow and team." in said
    [letter] = mail.mails
    assert (
        "/picky has succeeded" in letter["Subject"]
        and "kubectl tpu status" in letter.get_body().get_content()
    )
    assert not team.about("/picky") and not slow.messages
    slow.answers.set()
    marked(module_tenant, "picky", "slow")


def test_messages_outlast_a_receiver_that_is_down_and_a_restart_and_come_as_one(
    sandbox, module_tenant, receivers
):
    team = receivers[0]
    marked(module_tenant, module_tenant.run("demo", command=["true"], name="told"))
    team.is_down = True
    names = [
        module_tenant.run("demo", command=["false"], name=f"night-{at}", ttlSecondsAfterFinished=0)
        for at in range(3)
    ]
    until(lambda: all("completionTime" in module_tenant.status(name, "tpur") for name in names))
    assert team.address not in module_tenant.wait_for_event("night-0", "NotNotified")["message"]

    replicas.kill_leader(sandbox)
    team.is_down = False

    until(lambda: not {run["metadata"]["name"] for run in module_tenant.list("tpur")} & set(names))
    [message] = team.about("/night-")
    assert all(f"/{name} has failed" in message for name in names)
    assert len(team.about("/told")) == 1


def test_a_sweep_sends_one_summary(module_tenant, receivers, tmp_path):
    words = ["--name=fit", "--sweep=code=0,1,00", "--no-files", "-d", "--", "sh", "-c", "exit {code}"]
    module_tenant.tpu("run", "demo", *words, cwd=tmp_path)

    for index in range(3):
        marked(module_tenant, f"fit-{index}")

    [message] = receivers[0].about("/fit")
    assert "has ended: 2 succeeded, 1 failed" in message and "fit-1 failed" in message
