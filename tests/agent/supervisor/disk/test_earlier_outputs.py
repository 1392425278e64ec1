import shutil

import pytest

from tests.agent.pod import Pod
from tpusystem.model.orders import EarlierOutputs
from tpusystem.remote.places import Place
from tpusystem.remote.requests import Action, Request

pytestmark = pytest.mark.slow

APPENDS = ("sh", "-c", "cd $TPUSYSTEM_OUTPUT_DIR; echo $TPUSYSTEM_RUN_NAME >> log; cat log; pwd")


@pytest.fixture
def pod(tmp_path):
    with Pod(tmp_path) as pod:
        yield pod.start()


def resume(pod, in_storage, ranks_with_files="1", **fields):
    earlier = EarlierOutputs("run-1", "uid-1", in_storage, ranks_with_files)
    return pod.run(*APPENDS, inherited_name="run-1", earlier_outputs=earlier, **fields)


def fetched(pod, runs_folder=None):
    place = Place(pod.work, Request(Action.DOWNLOAD, "run-2", "uid-2", "0", runs_folder))
    place.leave()
    return [source.path.read_text() for source in place.sources("log")]


def test_in_storage_the_folder_keeps_its_path(pod, tmp_path):
    (storage := tmp_path / "storage").mkdir()
    _, path = pod.run(*APPENDS, runs_folder=str(storage)).out

    assert resume(pod, True, runs_folder=str(storage)).out == ["run-1", "run-1", path]
    assert fetched(pod, str(storage)) == ["run-1\nrun-1\n"]


def test_on_the_pod_the_new_run_holds_the_folder_in_place_of_the_old(pod):
    pod.run(*APPENDS)

    result = resume(pod, False)

    assert (result.out[:2], list(result.report.held)) == (["run-1", "run-1"], ["uid-2"])
    assert fetched(pod) == ["run-1\nrun-1\n"]


@pytest.mark.parametrize("has_other_storage", [False, True])
def test_it_does_not_start_from_nothing_on_other_storage(pod, tmp_path, has_other_storage):
    (other := tmp_path / "other").mkdir()

    result = resume(pod, True, runs_folder=str(other) if has_other_storage else None)

    assert "storage does not have the outputs of run-1" in result.report.fault.message and not result.out


def test_it_takes_no_folder_of_which_a_part_was_pruned(pod):
    pod.run(*APPENDS)
    (pod.work / "runs/run-1-uid-1/worker-0/left-out.txt").write_text("output/weights\n")

    assert "only a part of the outputs of run-1" in resume(pod, False).report.fault.message


@pytest.mark.parametrize("had_files", [False, True])
def test_a_new_pod_says_what_it_lacks(pod, had_files):
    pod.run(*APPENDS)
    shutil.rmtree(pod.work / "runs/run-1-uid-1")

    attempt = resume(pod, False, str(int(had_files))).report.attempt

    assert attempt.succeeded
    assert ["no longer has the files" in one.message for one in attempt.notices] == [True] * had_files
