import re
from itertools import takewhile
from pathlib import Path

import pytest

from tests.client.pod_exec.pods import Pods, contents, write
from tpusystem.api.outputs import SystemOutputs
from tpusystem.client.errors import AgentTooOld, ClusterWarning, Incomplete, NotFound
from tpusystem.remote.requests import Action
from tpusystem.remote.run_files import RunFiles
from tpusystem.remote.transfer import walk
from tpusystem_agent.supervisor.disk import mirror

pytestmark = pytest.mark.filterwarnings("error::tpusystem.client.errors.ClusterWarning")

PARTS = {f"preds/part-{worker}": worker for worker in "012"}


@pytest.fixture(params=[False, True], ids=["disks", "storage"])
def pods(request, tmp_path):
    return Pods(tmp_path, request.param)


def writes_parts(worker, files, _):
    write(files, {f"preds/part-{worker}": worker})


@pytest.mark.parametrize("download", [(), ("preds",)])
@pytest.mark.parametrize("mirrored", ["012", "02", ""])
def test_workers_working_folders_are_joined_each_time(pods, here, download, mirrored):
    pods.attempt(writes_parts, download=download, mirrored=mirrored)

    for folder in ("first/", "again/"):
        pods.download("preds", folder)
        assert contents(here / folder) == PARTS
    assert pods.download("preds/part-1")[0].read_text() == "1"
    with pytest.raises(NotFound, match="has no typo"):
        pods.download("typo")


@pytest.mark.parametrize("mirrored", ["012", "0"])
def test_so_are_those_of_an_agent_that_noted_no_times(pods, here, tmp_path, mirrored):
    pods.attempt(writes_parts, mirrored=mirrored)
    for note in list(tmp_path.rglob("written.json")):
        note.unlink()

    pods.download("preds")

    assert contents(here) == PARTS


def test_a_worker_that_cannot_join_is_a_gap(tmp_path, here):
    class OldPods(Pods):
        def open(self, worker, action, **fields):
            if action is Action.JOIN:
                raise AgentTooOld("It has the agent of an earlier release.")
            return super().open(worker, action, **fields)

        def find(self, _):
            return {"status": {"phase": "Running"}}

    (pods := OldPods(tmp_path, False)).attempt(writes_parts)

    with pytest.raises(Incomplete, match=r"Worker 1 may have more\. It has the agent of an earlier release"):
        pods.download("preds")
    assert contents(here) == {"preds/part-0": "0"}


def test_the_advised_commands_fetch_all_that_is_held(tmp_path):
    def program(worker, files, output):
        writes_parts(worker, files, output)
        write(output, {"model": "model"})

    (pods := Pods(tmp_path, False)).attempt(program, download=("preds",))
    advice = SystemOutputs(runs=("fit",), bytes=1).describe("demo", ["preds"])

    for path in re.findall(r"`kubectl tpu cp fit:(\S*) FOLDER`", advice):
        assert pods.holders()
        pods.download(path, "fetched")

    assert not pods.holders()


def test_a_working_folder_at_the_root_has_none_of_the_kernels_files_or_ours(tmp_path):
    write(tmp_path, {"result": "", "work/runs/log": ""})
    files = RunFiles(tmp_path / "work", [])

    at_the_root = takewhile(lambda one: one[0].parent == Path("/"), entries(files.in_place(Path("/"), 1)))

    assert {path.name for path, _ in at_the_root} & {"dev", "proc", "sys", "usr"} == {"usr"}
    assert [path.name for path, _ in files.in_place(tmp_path, 1).files()] == ["result"]


def entries(source):
    return walk(source.path, source.skips)


def test_one_pod_sends_all_that_is_on_the_storage_also_after_a_shutdown(tmp_path, here):
    (pods := Pods(tmp_path, True)).attempt(writes_parts)

    pods.download("preds", "before/")
    assert pods.requests == [(Action.DOWNLOAD, "0"), (Action.GATHER, "0")]
    pods.shut_down()
    pods.download("preds", "after/")

    assert contents(here / "before") == contents(here / "after") == PARTS


def test_what_is_too_large_for_the_storage_comes_from_its_pod_or_is_a_gap(tmp_path, here, monkeypatch):
    monkeypatch.setattr(mirror, "MOST_FILE_BYTES", 10_000)
    pods = Pods(tmp_path, True)
    pods.attempt(lambda worker, files, _: write(files, {f"preds/{worker}": "x" * 20_000 * (worker == "1")}))

    pods.download("preds")
    assert contents(here / "preds").keys() == set("012")
    pods.shut_down()
    with pytest.raises(Incomplete, match="working folder of worker 1"):
        pods.download("preds", "after/")


def test_a_gap_on_the_first_worker_does_not_keep_the_others_files_back(tmp_path, here):
    (pods := Pods(tmp_path, True)).attempt(writes_parts)
    pods.attempts["0"].folders[1].copying.touch()
    pods.shut_down()

    with pytest.raises(Incomplete, match="has not copied all"):
        pods.download("preds")
    assert contents(here) == PARTS


def test_a_pod_that_went_before_it_had_copied_is_a_gap_but_not_in_the_output_folder(tmp_path, here):
    def program(worker, files, output):
        writes_parts(worker, files, output)
        write(output, {f"ckpt/{worker}": worker})

    (pods := Pods(tmp_path, True)).attempt(program, mirrored="02")
    pods.shut_down()

    pods.download("ckpt")
    with pytest.raises(Incomplete, match="working folder of worker 1"):
        pods.download("preds")
    assert contents(here).keys() == {"ckpt/0", "ckpt/1", "ckpt/2", "preds/part-0", "preds/part-2"}


@pytest.mark.parametrize("path", ["preds", "preds/shard"])
def test_workers_versions_of_a_download_are_named_and_held(pods, here, path):
    pods.attempt(lambda worker, files, _: write(files, {"preds/shard": worker}), download=("preds",))

    with pytest.warns(ClusterWarning, match="one worker's shard, and workers 1-2 wrote another"):
        pods.download(path)

    assert list(contents(here).values()) == ["0"]
    assert pods.holders() == ([] if pods.run.status.storage else ["1", "2"])
    pods.download(path, "apart", "all")
    assert (sorted(contents(here / "apart").values()), pods.holders()) == (["0", "1", "2"], [])


def writes_in_both_places(worker, files, output):
    write(files, {"logs/run": "same", f"logs/{worker}": worker})
    write(output, {"logs/run": "same", "logs/out": "out", "model": "model"})


IN_BOTH_PLACES = {f"logs/{name}": name for name in ("0", "1", "2", "out")} | {"logs/run": "same"}


@pytest.mark.parametrize(("path", "more"), [("logs", {}), (".", {"model": "model"})])
def test_a_folder_in_both_places_is_joined(pods, here, path, more):
    pods.attempt(writes_in_both_places, download=(path,))

    pods.download(path)

    assert contents(here) == IN_BOTH_PLACES | more


def test_small_outputs_are_joined_and_their_versions_named(tmp_path, here):
    def program(worker, files, output):
        writes_in_both_places(worker, files, output)
        write(files, {"logs/shard": worker})

    (pods := Pods(tmp_path, False)).attempt(program, download=("logs",), small=True)
    pods.shut_down()

    with pytest.warns(ClusterWarning, match="one worker's shard, and workers 1-2"):
        pods.download("logs")

    assert contents(here) == IN_BOTH_PLACES | {"logs/shard": "0"}


def test_the_output_folders_version_of_a_file_is_named_and_held(tmp_path, here):
    def program(_, files, output):
        write(files, {"logs/a": "working"})
        write(output, {"logs/a": "output"})

    (pods := Pods(tmp_path, False, 1)).attempt(program, download=("logs",))

    with pytest.warns(ClusterWarning, match="working folder's a, and the output folder has another"):
        pods.download("logs")

    assert (contents(here), pods.holders()) == ({"logs/a": "working"}, ["0"])


def links_to(target, written):
    def program(worker, files, output):
        write(files, written(worker))
        write(output, {"export/rest": "rest"})
        if worker == "0":
            (output / "export/best").symlink_to(files / target)

    return program


def test_a_link_to_a_file_that_the_run_wrote_brings_that_file_and_no_later_one(pods, here):
    pods.attempt(links_to("step", lambda _: {"step": "mine"}))
    first = pods.run, pods.attempts
    pods.attempt(lambda _, files, __: write(files, {"step": "later"}), name="next")
    pods.run, pods.attempts = first

    pods.download("export")

    assert contents(here) == {"export/best": "mine", "export/rest": "rest"}
    assert not (here / "export/best").is_symlink() and not pods.holders()


def test_any_other_link_out_of_the_copy_is_a_gap_whose_target_can_be_fetched(pods, here):
    pods.attempt(links_to("steps", lambda _: {"steps/100": "weights"}))

    with pytest.raises(Incomplete, match=r"best.* was left out.*`kubectl tpu cp fit:export/best FOLDER`"):
        pods.download("export")
    assert contents(here) == {"export/rest": "rest"}
    pods.download("export/best")

    assert contents(here / "best") == {"100": "weights"}


def test_a_shared_link_is_a_gap_if_workers_have_different_targets(tmp_path):
    (pods := Pods(tmp_path, True)).attempt(links_to("step", lambda worker: {"step": worker}))

    with pytest.raises(Incomplete, match="was left out"):
        pods.download("export")


def test_a_file_of_an_earlier_attempt_is_said_to_be_so(pods, here):
    pods.attempt(lambda _, files, __: write(files, {"old": "1", "again": "1"}))
    pods.attempt(lambda _, files, __: write(files, {"again": "2"}), number=2)

    pods.download("again")
    with pytest.warns(ClusterWarning, match=r"old is from attempt 1 of fit\. Attempt 2, the latest, did not"):
        pods.download("old")

    assert contents(here) == {"old": "1", "again": "2"}
