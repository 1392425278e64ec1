import pytest

from tpusystem.model.observations import AccusationKind
from tpusystem_agent.failures.libtpu import accusations, words

PREFIX = "E1231 10:00:00.000001 7 megascale_error_aggregator.cc:1] "


@pytest.mark.parametrize("between", ["\n  ", f"\n{PREFIX}  ", " "])
@pytest.mark.parametrize(
    ("cause", "kind"),
    [
        ("BAD_TPU_CHIP", AccusationKind.CHIP),
        ("Bad Sparse Core", AccusationKind.CHIP),
        ("ICI_ERROR", AccusationKind.CHIP),
        ("Networking issue", AccusationKind.NETWORK),
        ("DATA_INPUT_STALL", AccusationKind.HOST),
        ("FINGERPRINT_MISMATCH", AccusationKind.PROGRAM),
        ("Unknown", AccusationKind.UNKNOWN),
    ],
)
def test_the_latest_digest_gives_its_cause_and_its_hosts(between, cause, kind):
    def digest(cause, hosts):
        listing = f"Potential cause: {cause}{between}Potential culprit workers: {hosts}"
        return f"{PREFIX}Megascale detects a hang.\n\nFull error digest:\n  {listing}\n  TPU states:\n"

    found = accusations.hang_digest(
        digest("Unknown", "old") + digest(cause, "job/3:pod-a.svc, 10.0.0.7:8471")
    )

    assert found.kind is kind and {"pod-a.svc", "10.0.0.7"} <= set(found.hosts) and cause in found.words


@pytest.mark.parametrize(
    ("event", "counts"),
    [("OUTPUT data checksum does not match :: fusion.4", True), ("OUTPUT data has Nan", False)],
)
def test_only_two_results_for_one_operation_are_corruption(event, counts):
    line = f"[XLA_SDC_CHECKER] chip [3x3x1_TC0] host [node-15] ::> {event}"

    assert accusations.corruption(f"{PREFIX}{line}\n") == (line if counts else None)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("!!!! FATAL ERROR !!!! observed errors are: [USER, HARDWARE]", words.Cause.CHIPS),
        ("!!!! FATAL ERROR !!!! observed errors are: [USER]", None),
        ("HBM ECC uncorrectable error", words.Cause.CHIPS),
        ("Node 0 halted unexpectedly: SDC event :: OUTPUT data checksum does not match :", words.Cause.CHIPS),
        ("Wait timeout on sflag 12", words.Cause.PEER),
    ],
)
def test_a_fatal_error_is_the_hosts_own_and_a_timeout_a_victims(line, cause):
    assert getattr(words.find(PREFIX + line), "cause", None) is cause
