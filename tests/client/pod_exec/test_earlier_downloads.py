import shutil

import pytest

from tests.client.pod_exec.pods import Pods, contents, write
from tpusystem.client.errors import ClusterWarning
from tpusystem.model.errors import InvalidSpec

pytestmark = pytest.mark.filterwarnings("error::tpusystem.client.errors.ClusterWarning")


@pytest.fixture
def fetch(tmp_path):
    pods = Pods(tmp_path, False, 1)

    def fetch(run, names, path="ckpt", local="."):
        pods.attempt(lambda _, __, output: write(output, dict.fromkeys(names, run)), name=run)
        pods.download(path, local)

    return fetch


@pytest.mark.parametrize("path", ["ckpt", "."])
def test_what_only_an_earlier_run_wrote_moves_beside_the_folder(fetch, here, path):
    fetch("a", ["ckpt/5/w", "ckpt/30/w"], path)

    with pytest.warns(ClusterWarning, match=r"Moved 1 file that came from a, .* from ckpt to ckpt\.a\.$"):
        fetch("b", ["ckpt/0/w", "ckpt/5/w"], path)

    assert contents(here) == {"ckpt/0/w": "b", "ckpt/5/w": "b", "ckpt.a/30/w": "a"}
    assert not (here / "ckpt/30").exists()


def test_the_users_own_files_and_changes_stay_and_are_named(fetch, here):
    fetch("a", ["ckpt/edited", "ckpt/old"])
    write(here, mine := {"ckpt/edited": "by me", "ckpt/notes": "mine", "ckpt.a/old": "mine too"})

    with pytest.warns(ClusterWarning) as said:
        fetch("b", ["ckpt/new"])

    assert contents(here) == mine | {"ckpt/new": "b", "ckpt.a.2/old": "a"}
    assert str(said[-1].message).endswith("did not come from b: ckpt/edited and ckpt/notes.")


@pytest.mark.parametrize("local", [".", "mine"])
def test_nothing_moves_out_of_a_folder_that_has_other_uses(fetch, here, local):
    write(here / local, {"train.py": "mine"})

    fetch("a", ["first"], "", local)
    fetch("b", ["second"], "", local)

    assert contents(here / local) == {"train.py": "mine", "first": "a", "second": "b"}


def test_a_folder_that_a_download_made_is_kept_apart_and_one_runs_downloads_add_up(fetch, here):
    fetch("a", ["first"], "", "output")
    fetch("a", ["more"], "", "output")

    with pytest.warns(ClusterWarning, match="Moved 2 files"):
        fetch("b", ["second"], "", "output")

    assert contents(here) == {"output/second": "b", "output.a/first": "a", "output.a/more": "a"}


@pytest.mark.parametrize("path", ["ckpt", ".", ""])
def test_without_the_record_nothing_goes_into_another_runs_folder(fetch, here, tmp_path, path):
    fetch("a", ["ckpt/5/w", "ckpt/30/w"], path)
    shutil.rmtree(tmp_path / "cache")

    for _ in range(2):
        with pytest.raises(InvalidSpec, match=r"^ckpt cannot be written: .* may be another run's"):
            fetch("b", ["ckpt/0/w", "ckpt/5/w"], path)

    assert contents(here) == {"ckpt/5/w": "a", "ckpt/30/w": "a"}


@pytest.mark.parametrize(("mine", "path"), [("out/.gitkeep", "out"), ("out/model.py", ".")])
def test_a_hidden_file_or_the_users_code_stops_no_download(fetch, here, mine, path):
    write(here, {mine: "mine"})

    with pytest.warns(ClusterWarning, match="did not come from a"):
        fetch("a", ["out/new"], path)

    assert contents(here) == {mine: "mine", "out/new": "a"}


@pytest.mark.parametrize(
    ("path", "local"), [("", "out"), ("ckpt/30", "out/ckpt/"), ("ckpt/30/w", "out/ckpt/30/")]
)
def test_a_folder_is_known_from_a_download_around_it_or_within_it(fetch, here, path, local):
    fetch("a", ["ckpt/30/w"], path, local)

    with pytest.warns(ClusterWarning, match="Moved 1 file"):
        fetch("b", ["ckpt/5/w"], "ckpt", "out")

    assert contents(here / "out") == {"ckpt/5/w": "b", "ckpt.a/30/w": "a"}


@pytest.mark.parametrize("how", ["copied in", "touched"])
def test_one_known_file_does_not_vouch_for_another_runs_checkpoint(fetch, here, how):
    fetch("a", ["ckpt/5/w", "ckpt/config", *["ckpt/30/w"] * (how == "touched")])
    write(here, {"ckpt/30/w": "of another run"})
    before = contents(here)

    with pytest.raises(InvalidSpec, match=r"^ckpt cannot be written: it has files such as 30/w"):
        fetch("b", ["ckpt/0/w", "ckpt/config"])

    assert contents(here) == before


def test_nor_does_a_python_file(fetch, here):
    write(here, before := {"out/settings.py": "saved by another run", "out/step_30/w": "of another run"})

    with pytest.raises(InvalidSpec, match=r"^out cannot be written: it has files such as step_30/w"):
        fetch("b", ["out/step_5/w"], ".")

    assert contents(here) == before


@pytest.mark.parametrize("local", [".", "output"])
def test_a_lost_workers_version_is_not_replaced_by_anothers(tmp_path, here, local):
    pods = Pods(tmp_path, False, 2)
    pods.attempt(lambda worker, _, output: write(output, {"model": f"of {worker}", "notes/a": "alike"}))
    with pytest.warns(ClusterWarning, match="wrote another"):
        pods.download("", local)
    del pods.pods["0"]

    with pytest.warns(ClusterWarning, match="Worker 0's differs, and is kept as model.worker-0"):
        pods.download("", local)

    assert contents(here / local) == {"model": "of 1", "model.worker-0": "of 0", "notes/a": "alike"}


def test_the_kept_version_leaves_with_the_rest_of_its_run(tmp_path, here, fetch):
    pods = Pods(tmp_path / "first", False, 2)
    pods.attempt(lambda worker, _, output: write(output, {"model": f"of {worker}"}))
    with pytest.warns(ClusterWarning, match="wrote another|is kept as"):
        pods.download("", "output")
        del pods.pods["0"]
        pods.download("", "output")

    with pytest.warns(ClusterWarning, match="Moved 2 files"):
        fetch("b", ["weights"], "", "output")

    assert list(contents(here / "output")) == ["weights"]
