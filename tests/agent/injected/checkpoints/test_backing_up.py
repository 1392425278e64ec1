"""One host's replicator, with JAX's real coordination service and folders in place of Orbax's steps."""

import socket

import pytest

from tests.cluster.tenant import until
from tpusystem_agent.injected.checkpoints.backing_up import BackupPlan, StepKeeper
from tpusystem_agent.injected.checkpoints.step_copies import Backups, LocalSteps, Origin

pytestmark = pytest.mark.slow


@pytest.fixture
def client():
    from jax._src.lib import _jax

    with socket.create_server(("127.0.0.1", 0)) as listener:
        address = f"127.0.0.1:{listener.getsockname()[1]}"
    service, client = (
        _jax.get_distributed_runtime_service(address, 1),
        _jax.get_distributed_runtime_client(address, 0),
    )
    client.connect()
    yield client
    client.shutdown()
    service.shutdown()


def test_a_backup_goes_only_once_a_later_one_is_whole_on_every_uploader(tmp_path, client):
    (tmp_path / "memory").mkdir()
    local, backups = LocalSteps(tmp_path / "memory"), Backups(tmp_path / "storage")
    local.begin_session(Origin("job", 2, 7, (0,)))
    keeper = StepKeeper(local, backups, BackupPlan(2, None, 2, 7), 0, None, client, None)
    keeper.start_uploading()

    def save(*steps):
        for step in steps:
            (local.folder / str(step)).mkdir()
            (local.folder / f"{step}/weights").write_text(str(step))
            keeper.look()
            until(lambda: not keeper._uploads or keeper.look())
            until(
                lambda: not keeper._is_awaited or client.key_value_dir_get(keeper._done(keeper._chosen_step))
            )
        return sorted(copy.origin.step for copy in backups.copies() if copy.is_intact())

    def the_other_finishes(step, outcome):
        client.key_value_set(f"{keeper._done(step)}/1", str(outcome))

    assert (save(1, 2, 3, 4), local.steps()) == ([2], [3, 4])
    the_other_finishes(2, True)
    assert save(5) == [2, 5]
    the_other_finishes(5, False)
    assert save(7) == [2, 5, 7]
    the_other_finishes(7, True)
    assert save(9) == [7, 9]
