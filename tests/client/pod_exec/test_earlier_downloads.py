import pytest

from tests.client.pod_exec.pods import Pods, contents, write
from tpusystem.client.errors import ClusterWarning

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
