"""What is due follows from status alone."""

from tpusystem.api.run import TPURun
from tpusystem.api.system import TPUSystem
from tpusystem.model import labels
from tpusystem_operator.channels import Settings
from tpusystem_operator.notifications import due
from tpusystem_operator.notifications.delivery import Message

NOW = 100_000
CULPRIT = {"slice": 0, "worker": 2, "node": "pool-a-2"}
HANG = {"reason": "HostStuck", "message": "Worker 2 is stuck.", "culprits": [CULPRIT]}
SETTINGS = Settings.model_validate(
    {"channels": {"ours": {"defaultFor": ["ml"]}, "theirs": {"namespaces": ["other"]}, "open": {}}}
)


def run(name, phase, sent=(), index=None, size=2, **status):
    sweep = {} if index is None else {"sweep": {"index": index, "size": size, "values": {"lr": str(index)}}}
    metadata = {
        "name": name,
        "uid": name,
        "namespace": "ml",
        "labels": {"tpusystem.dev/sweep": "fit"} if sweep else {},
    }
    ended = {} if phase == "Running" else {"completionTime": NOW}
    told = {"channels": ["ours"], "sent": [f"ours/{key}" for key in sent]}
    return TPURun.model_validate(
        {
            "metadata": metadata,
            "spec": {"system": "demo", "command": ["true"], **sweep},
            "status": {"phase": phase, "attempt": 1, "notifications": told, **ended, **status},
        }
    )


def is_sent(subject, mark):
    return bool(subject.status.notifications) and mark in subject.status.notifications.sent


def messages(*runs, now=NOW):
    return [Message.of([one.notice]) for one in due.for_runs(runs, is_sent, now) if one.notice]


def test_a_hang_is_told_once_in_each_attempt_with_its_culprit_and_the_next_command():
    [message] = messages(run("train", "Running", diagnosis=HANG))

    assert message.title == "The run ml/train hangs: HostStuck"
    assert "At fault: worker 2 (node pool-a-2)." in message.body
    assert message.body.endswith("Next: kubectl tpu why -n ml train")
    assert not messages(run("train", "Running", ["hung-1"], diagnosis=HANG))
    assert messages(run("train", "Running", ["hung-1"], diagnosis=HANG, attempt=2))


def test_a_finding_is_told_once_although_its_message_changes():
    first = run("train", "Running", findings=[{"reason": "InputBound", "message": "80%"}])
    [found] = due.for_runs([first], is_sent, NOW)

    assert found.notice.title.endswith("has a finding: InputBound")
    assert not messages(
        run("train", "Running", [found.key], findings=[{"reason": "InputBound", "message": "70%"}])
    )


def test_a_sweep_sends_one_summary_when_all_of_it_has_ended():
    failed = run("fit-0", "Failed", index=0, message="It diverged.")
    assert not messages(failed, run("fit-1", "Running", index=1))
    assert not messages(failed), "the rest is still being submitted"
    assert messages(failed, now=NOW + 61)

    [summary] = messages(failed, run("fit-1", "Succeeded", index=1, reported={"loss": "0.5"}))

    assert summary.title == "The sweep ml/fit has ended: 1 succeeded, 1 failed"
    assert "fit-0 failed: It diverged." in summary.body and "lowest loss is 0.5, in fit-1" in summary.body
    assert not messages(failed, run("fit-1", "Succeeded", ["ended"], index=1))


def test_a_failure_is_left_out_of_a_summary_only_if_it_was_rerun():
    failed, later = run("a", "Failed", index=0, size=1), run("b", "Succeeded", index=0, size=1)
    assert messages(failed, later)[0].title.endswith("1 succeeded, 1 failed")

    later.metadata.annotations[labels.RERUN_OF] = failed.metadata.uid

    assert messages(failed, later)[0].title.endswith("has ended: 1 succeeded")


def test_a_backlog_is_one_short_message_with_the_bad_news_first():
    runs = [run(f"good-{at}", "Succeeded") for at in range(500)] + [
        run("bad", "Failed", reason="OutOfMemory")
    ]

    message = Message.of([one.notice for one in due.for_runs(runs, is_sent, NOW)])

    assert message.title == "The run ml/bad has failed: OutOfMemory, and 500 more"
    assert len(message.body) < 2000


def test_a_system_is_announced_when_it_fails_or_holds_idle_chips_for_long():
    def titles(**status):
        system = TPUSystem.model_validate(
            {
                "metadata": {"name": "demo", "namespace": "ml"},
                "spec": {"accelerator": "v5e"},
                "status": status,
            }
        )
        return [one.notice.title for one in due.for_systems([system], SETTINGS, is_sent, NOW)]

    held = {"phase": "Ready", "chipTime": {"chips": 16, "activity": "Idle", "since": 0}}
    stalled = {
        "type": "Stalled",
        "status": "True",
        "reason": "CheckFailed",
        "lastTransitionTime": 1,
        "observedGeneration": 1,
    }

    assert not titles(**held, idleSince=NOW - 3599)
    assert titles(**held, idleSince=NOW - 3600) == [
        "The system ml/demo has held 16 idle chips for 60 minutes"
    ]
    assert titles(phase="Failed", conditions=[stalled]) == ["The system ml/demo has failed: CheckFailed"]


def test_another_namespaces_channel_is_as_good_as_unknown():
    assert SETTINGS.chosen_by("ml", None) == ("ours",)
    assert SETTINGS.chosen_by("ml", []) == ()
    assert SETTINGS.chosen_by("ml", ["theirs", "open"]) == ("open",)
    assert SETTINGS.warning_for("ml", ["theirs"]).endswith("no such channel. It has ours and open.")
