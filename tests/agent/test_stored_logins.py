import pytest

from tpusystem_agent.stored_logins import StoredLogins

TOKEN = "tok-4kXq9TzLm2Vw8RbN"
KEY = '{\n  "type": "service_account",\n  "private_key": "abc"\n}'


@pytest.fixture
def pod(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    monkeypatch.setenv("TMPDIR", str(tmp_path / "tmp"))
    return tmp_path


def write(pod, files):
    for name, text in files.items():
        (pod / name).parent.mkdir(parents=True, exist_ok=True)
        (pod / name).write_text(text)


def files_of(pod):
    return {str(path.relative_to(pod)): path.read_text() for path in pod.rglob("*") if path.is_file()}


def test_logins_go_and_results_and_the_images_own_files_stay(pod):
    image = {"home/.bashrc": "alias l=ls\n", "home/.config/baked": f"{TOKEN}\n"}
    results = {"home/config.yaml": f"token: {TOKEN}\n", "tmp/out.txt": f"used {TOKEN}", "home/.cache/x": "x"}
    results["home/.cache/similar.json"] = '  "type": "service_account",\n'
    write(pod, image)
    logins = StoredLogins([TOKEN, KEY, "x"])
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
    logins = StoredLogins([TOKEN])
    write(pod, {"outputs/token": TOKEN})
    (pod / "home/.folder").symlink_to(pod / "outputs")
    (pod / "home/.file").symlink_to(pod / "outputs/token")

    logins.remove()

    assert (pod / "home/.file").read_text() == TOKEN
