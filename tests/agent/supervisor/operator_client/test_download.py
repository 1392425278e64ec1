import random
import threading
from collections import Counter

import pytest

from tests.agent.stub_operator import StubOperator
from tests.cluster.tenant import until
from tpusystem.model import archive
from tpusystem.model.reports import Reason, Stage

pytestmark = pytest.mark.slow


def upload(operator, seed):
    """Returns the archive's name and its chunks' digests. Its 40 files have 100 kB each."""
    generator = random.Random(seed)
    packed = archive.pack(archive.File(f"{number}.bin", generator.randbytes(100_000)) for number in range(40))
    operator.chunks, operator.before_chunk = packed.chunks, lambda _: None
    operator.chunk_requests.clear()
    return packed.name, archive.listed_in(packed.chunks[packed.name])


def count_bytes(pod, name):
    pod.submit("sh", "-c", "cat *.bin | wc -c", archive=name)


def test_a_standbys_redirect_is_followed_once_and_connections_are_used_again(new_pod):
    leader = new_pod.operator
    name, digests = upload(leader, "redirect")
    with StubOperator(new_pod.credentials, leader) as standby:
        (new_pod.credentials / "endpoint").write_text(standby.url)

        count_bytes(new_pod.start(), name)

        assert new_pod.result().out == ["4000000"]
    assert [digest for _, digest in standby.chunk_requests] == [name]
    assert len({port for port, _ in leader.chunk_requests}) < len(digests) / 2


def test_a_slow_start_says_what_it_waits_for_and_chunks_come_in_parallel(pod):
    name, digests = upload(pod.operator, "slow")
    released = threading.Event()
    pod.operator.before_chunk = lambda digest: None if digest == name or released.wait(60) else 503

    count_bytes(pod, name)

    report = pod.wait(lambda report: report.attempt.waiting_for and "(" in report.attempt.waiting_for)
    assert report.attempt.waiting_for == f"its code ({len(digests)} chunks)"
    until(lambda: len(pod.operator.chunk_requests) == 1 + 4)
    released.set()
    assert pod.result().out == ["4000000"]
    assert {r.attempt.waiting_for for r in pod.operator.reports if r.stage is Stage.RUNNING} == {None}


@pytest.mark.parametrize("answer", [429, 503, 0], ids=["429", "503", "hanging up"])
def test_a_chunk_is_asked_for_again(pod, answer):
    name, digests = upload(pod.operator, answer)
    asked = Counter()

    def refuse_once(digest):
        asked[digest] += 1
        return answer if asked[digest] == 1 else None

    pod.operator.before_chunk = refuse_once

    count_bytes(pod, name)

    assert pod.result().out == ["4000000"]
    assert asked == dict.fromkeys([name, *digests], 2)
    assert pod.log().count(f"HTTP {answer}") <= 1


def test_a_missing_chunk_fails_the_start(pod):
    name, digests = upload(pod.operator, "missing")
    del pod.operator.chunks[digests[1]]

    count_bytes(pod, name)

    fault = pod.result().report.fault
    assert fault.reason is Reason.START_FAILED
    assert f"chunk {digests[1][:12]} of the archive is missing" in fault.message


def test_a_run_can_be_stopped_while_it_waits_for_its_code(pod):
    name, _ = upload(pod.operator, "stopped")
    pod.operator.before_chunk = lambda _: 503
    count_bytes(pod, name)
    pod.wait(lambda report: report.attempt.waiting_for == "its code")

    pod.stop(30)

    report = pod.result().report
    assert (report.fault, report.attempt.waiting_for) == (None, None)
