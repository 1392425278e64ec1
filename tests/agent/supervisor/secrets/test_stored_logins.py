import json
import os
import subprocess

import pytest

from tests.agent.pod import Pod
from tpusystem.model import wire
from tpusystem_agent.supervisor.disk import own_folders
from tpusystem_agent.supervisor.secrets import stored_logins
from tpusystem_agent.supervisor.secrets.stored_logins import StoredLogins

TOKEN = "tok-4kXq9TzLm2Vw8RbN"
STARS = "*" * len(TOKEN)
KEY = '{\n  "type": "service_account",\n  "private_key": "abc"\n}'
# How mountinfo shows each kind of volume.
SHARED = "/ {} rw,relatime - ext4 /dev/sdb rw"
ON_DISK = (
    "/var/lib/kubelet/pods/6f1c/volumes/kubernetes.io~empty-dir/scratch {} rw,relatime - ext4 /dev/sda1 rw"
)
IN_MEMORY = "/ {} rw,relatime shared:5 - tmpfs tmpfs rw,size=1024k"
THE_NODES_MEMORY = "/ {} rw,nosuid,nodev - tmpfs tmpfs rw"
A_SECRET = "/ {} ro,relatime - tmpfs tmpfs rw,size=1024k"


@pytest.fixture
def pod(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path


@pytest.fixture
def container(pod, monkeypatch):
    """Its first process, with a volume at ~/data and a single file mounted at ~/my notes."""
    for point in ("/", pod / "home/data", f"{pod}/home/my\\040notes"):
        mount(pod, point, SHARED)
    monkeypatch.setattr(own_folders, "MOUNTS", pod / "mounts")
    monkeypatch.setattr(own_folders, "_is_a_container", lambda: True)
    return pod


def mount(pod, point, kind):
    with (pod / "mounts").open("a") as mounts:
        print("1 1 0:1", kind.format(point), file=mounts)


def noting(pod, *values, **run_variables):
    return StoredLogins(values, run_variables, pod / "home/project")


def write(pod, files):
    for name, text in files.items():
        (pod / name).parent.mkdir(parents=True, exist_ok=True)
        (pod / name).write_text(text)


def files_of(pod):
    return {str(path.relative_to(pod)): path.read_text() for path in pod.rglob("*") if path.is_file()}


def test_only_logins_go_from_folders_that_may_be_shared(pod):
    image = {"home/.bashrc": "alias l=ls\n", "home/.config/baked": f"{TOKEN}\n"}
    results = {"home/config.yaml": f"token: {TOKEN}\n", "tmp/out.txt": f"used {TOKEN}", "home/.cache/x": "x"}
    results["home/.cache/similar.json"] = '  "type": "service_account",\n'
    write(pod, image)
    logins = noting(pod, TOKEN, KEY, "x")
    write(pod, results)
    write(
        pod,
        {
            "home/.bashrc": f"alias l=ls\nexport TOKEN={TOKEN}\n",
            "home/.netrc": f"machine api.example\n  login user\n  password {TOKEN}\n",
            "home/.cache/huggingface/token": TOKEN,
            "home/key.json": KEY,
            "tmp/keys/key.json": f"{KEY}\n",
        },
    )

    logins.remove()

    assert files_of(pod) == image | results


def test_it_follows_no_link_out_of_the_home_folder(pod):
    write(pod, {"home/.keep": ""})
    logins = noting(pod, TOKEN)
    write(pod, {"outputs/token": TOKEN})
    (pod / "home/.folder").symlink_to(pod / "outputs")
    (pod / "home/.file").symlink_to(pod / "outputs/token")

    logins.remove()

    assert (pod / "home/.file").read_text() == TOKEN


@pytest.mark.parametrize("is_remembered", [True, False])
def test_a_file_of_settings_still_means_what_it_meant(pod, monkeypatch, is_remembered):
    if not is_remembered:
        monkeypatch.setattr(stored_logins, "_MOST_REMEMBERED_BYTES", 0)
    write(pod, {"home/.gitconfig": (before := "[user]\n\tname = Ada\n")})
    logins, git = noting(pod, TOKEN), ["git", "config", "--file", pod / "home/.gitconfig"]
    subprocess.run([*git, f"url.https://u:{TOKEN}@h/.insteadOf", "https://h/"], check=True)

    logins.remove()

    assert subprocess.check_output([*git, "--get-regexp", "^user"], text=True) == "user.name Ada\n"
    after = (pod / "home/.gitconfig").read_text()
    assert after == before if is_remembered else STARS in after


def test_the_containers_other_files_lose_the_secret_and_nothing_else(container):
    spared = ["home/data/x", "home/my notes", "home/project/x", "tmp/wanted/x", "outputs/linked"]
    write(container, {"home/log": "first\n"})
    logins = noting(container, TOKEN, KEY)
    write(container, dict.fromkeys([*spared, "home/wandb/settings", "tmp/a/b/c"], f"key = {TOKEN}"))
    write(container, {"home/log": f"first\n{TOKEN}\n", "tmp/cfg.json": json.dumps({"key": KEY, "steps": 3})})
    os.link(container / "outputs/linked", container / "tmp/linked")
    (container / "tmp/a/b/c").chmod(0o400)

    logins.remove([container / "tmp/wanted"])

    files = files_of(container)
    assert {name for name, text in files.items() if TOKEN in text} == set(spared)
    assert files["home/wandb/settings"] == files["tmp/a/b/c"] == files["tmp/linked"] == f"key = {STARS}"
    assert files["home/log"] == f"first\n{STARS}\n"
    settings = json.loads(files["tmp/cfg.json"])
    assert (set(settings["key"]), settings["steps"]) == ({"*"}, 3)


def test_a_name_that_is_kept_as_a_secret_spoils_no_data(container):
    logins = noting(container, "research")
    write(container, data := {"tmp/corpus.txt": "research shows"})

    logins.remove()

    assert data.items() <= files_of(container).items()


def test_a_folder_on_a_volume_is_not_the_containers_own(container):
    assert own_folders.is_own(container / "home")
    assert not own_folders.is_own(container / "home/data/tmp")


@pytest.mark.parametrize(
    ("kind", "is_cleared"),
    [(ON_DISK, True), (IN_MEMORY, True), (SHARED, False), (THE_NODES_MEMORY, False), (A_SECRET, False)],
    ids=["an emptyDir", "one in memory", "a shared volume", "a hostPath on tmpfs", "a mounted Secret"],
)
@pytest.mark.parametrize(
    ("point", "name"),
    [
        ("home", "home/wandb/settings"),
        ("tmp", "tmp/a/b/cfg.json"),
        ("home/.cache", "home/.cache/huggingface/token"),
        ("home/data/scratch", "home/data/scratch/cfg.json"),
    ],
)
def test_an_empty_dir_is_the_pods_own(container, monkeypatch, kind, is_cleared, point, name):
    monkeypatch.setenv(wire.IN_MEMORY, json.dumps([f"{container / point}/"] if kind == IN_MEMORY else []))
    mount(container, container / point, kind)
    logins = noting(container, TOKEN, TMPDIR=str(container / "home/data/scratch"))
    write(container, {name: f"key = {TOKEN}"})

    logins.remove()

    assert (TOKEN not in files_of(container).get(name, "")) == is_cleared


def test_a_runs_own_home_and_tmpdir_are_searched_beside_the_pods(container):
    logins = noting(container, TOKEN, HOME=str(container / "tmp/me"), TMPDIR="../../scratch")
    write(container, dict.fromkeys(["tmp/me/.netrc", "home/.netrc", "scratch/x", "tmp/x"], f"key {TOKEN}"))

    logins.remove()

    left = {name: text for name, text in files_of(container).items() if name != "mounts"}
    assert left == {"scratch/x": f"key {STARS}", "tmp/x": f"key {STARS}"}


@pytest.mark.slow
def test_a_runs_own_home_keeps_no_login_and_its_working_folder_is_untouched(new_pod):
    (new_pod.folder / "secrets/KEY").write_text(TOKEN)
    variables = {"HOME": str(new_pod.folder / "other"), "TMPDIR": "."}
    saves = 'mkdir ~; echo "key $KEY" | tee ~/.netrc result'

    new_pod.start().submit("sh", "-c", saves, secrets=("KEY",), env=variables, files={"README": ""})
    new_pod.release()

    assert new_pod.result().exit_code == 0
    assert (new_pod.work / "files/result").read_text() == f"key {TOKEN}\n"
    assert new_pod.run("sh", "-c", "ls -A ~", env=variables, owner="another").out == []


@pytest.mark.slow
@pytest.mark.parametrize("setup", [(), ("true",)])
def test_the_next_run_reads_no_secret_and_the_output_is_untouched(tmp_path, setup):
    (tmp_path / "tmp").mkdir()
    places = "$TMPDIR/cfg.json ~/wandb/settings"
    saves = f'mkdir ~/wandb; echo "key $KEY" | tee {places} $TPUSYSTEM_OUTPUT_DIR/result'
    with Pod(tmp_path, TMPDIR=str(tmp_path / "tmp")) as pod:
        (tmp_path / "secrets/KEY").write_text(TOKEN)
        pod.start().submit("sh", "-c", saves, secrets=("KEY",), setup=setup, files={"README": ""})
        pod.release()
        assert pod.result().exit_code == 0
        assert [path.read_text() for path in pod.work.rglob("result")] == [f"key {TOKEN}\n"]

        assert pod.run("sh", "-c", f"cat {places}", owner="another").out == [f"key {STARS}"] * 2
