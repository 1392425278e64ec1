import pytest

from tpusystem.model import archive

pytestmark = pytest.mark.slow

TOO_DEEP = "import os\nfor _ in range({}): os.mkdir('d'); os.chdir('d')"


@pytest.mark.parametrize(
    "script",
    [
        "chmod -R a-w .",
        "chmod 0 pkg/inner pkg .",
        "cd ..; mv files elsewhere; ln -s elsewhere files",
        "cd ..; rm -r files; touch files",
        f'python -c "{TOO_DEEP.format(1500)}"',
    ],
    ids=["read-only", "unreadable", "a link", "a file", "nested deeply"],
)
def test_a_run_sees_only_its_own_files_whatever_the_last_did_to_its_folder(pod, script):
    assert pod.run("sh", "-c", script, files={"pkg/inner/stale.py": ""}).exit_code == 0

    listing = pod.run("find", ".", files={"pkg/own.py": ""})

    assert (listing.out, listing.exit_code) == ([".", "./pkg", "./pkg/own.py"], 0)
    assert not list(pod.work.glob("discarded-*"))


def test_a_run_without_files_starts_in_the_images_folder_and_finds_none_of_the_last_runs(pod):
    pod.run("true", files={"stale.py": ""})

    result = pod.run("sh", "-c", f"pwd; find {pod.work}/files")

    assert result.out == [str(pod.folder / "home")]


def test_what_a_link_leads_to_is_left_alone(pod, tmp_path):
    (tmp_path / "checkpoint").touch()
    tmp_path.chmod(0o500)
    pod.run("ln", "-s", str(tmp_path), "checkpoints", files={"a": ""})

    pod.run("true")

    assert (tmp_path / "checkpoint").exists()
    assert tmp_path.stat().st_mode & 0o777 == 0o500


def test_a_run_that_was_stopped_while_unpacking_leaves_nothing_to_the_next(pod):
    packed = archive.pack(archive.File(f"many/{number}", b"") for number in range(10_000))
    pod.operator.chunks = packed.chunks
    pod.submit("true", archive=packed.name)
    pod.wait(lambda _: (pod.work / "files/many").exists())

    assert pod.run("ls", files={"own": ""}).out == ["own"]


def test_what_the_last_run_wrote_goes_before_anything_is_fetched(pod, monkeypatch):
    assert pod.run("touch", "fills the disk", files={"a": ""}).exit_code == 0
    packed, seen = archive.pack([archive.File("new", b"new")]), []
    pod.operator.chunks = packed.chunks
    monkeypatch.setattr(
        pod.operator, "before_chunk", lambda _: seen.append((pod.work / "files/fills the disk").exists())
    )

    assert pod.run("true", archive=packed.name).exit_code == 0

    assert seen and not any(seen)
