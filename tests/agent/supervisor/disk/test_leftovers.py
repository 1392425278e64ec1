import fcntl

import psutil
import pytest

from tests.agent.pod import Pod

pytestmark = pytest.mark.slow

LEAVE = """
cd ..; touch libtpu_lockfile shm/batch; mkdir -p shm/queue/inner; chmod 0 shm/queue
echo working; exec sleep 600
"""


@pytest.fixture
def own_shm(tmp_path):
    with Pod(tmp_path, TPUSYSTEM_OWN_SHM="1") as pod:
        (tmp_path / "shm/staged").touch()
        yield pod.start()


def leave_things(pod):
    pod.submit("sh", "-c", LEAVE)
    pod.wait_for_output("working")


def left(pod):
    return {path.name for path in [*pod.folder.glob("shm/*"), *pod.folder.glob("libtpu*")]}


def test_what_a_killed_run_left_is_gone_when_it_has_ended(own_shm):
    leave_things(own_shm)

    own_shm.stop(0)

    own_shm.result()
    assert left(own_shm) == {"staged"}


def test_a_restarted_container_removes_what_the_run_that_died_with_it_left(own_shm):
    leave_things(own_shm)
    boot, agent = own_shm.wait().boot, psutil.Process(own_shm.process.pid)
    for process in [agent, *agent.children(recursive=True)]:
        process.kill()
    own_shm.process.wait()

    own_shm.start().wait(lambda report: report.boot != boot)

    assert left(own_shm) == {"staged"}


@pytest.mark.parametrize("lock", [fcntl.lockf, fcntl.flock])
def test_a_users_own_mount_and_a_lock_that_is_held_are_left_alone(new_pod, lock):
    with (new_pod.folder / "libtpu_lockfile").open("w") as file:
        lock(file, fcntl.LOCK_EX)
        leave_things(new_pod.start())

        new_pod.stop(0)

        new_pod.result()
        assert left(new_pod) == {"batch", "queue", "libtpu_lockfile"}
