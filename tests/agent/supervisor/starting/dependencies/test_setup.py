import random
from itertools import pairwise

import pytest

from tests.agent.supervisor.starting.dependencies.runs import outcome, pod_in, run, was_reused, wheel
from tests.client.upload.test_tree import write

pytestmark = pytest.mark.slow

TOKEN = "hf_4kXq9TzLm2Vw8RbN"


def test_a_setup_depends_on_all_files_variables_and_secrets(pod):
    def result(files=None, env=None, key="first secret"):
        files = {"deps/a": "a"} | (files or {})
        setup = "(cat deps/*; echo $LEVEL ${#KEY}) > made"
        return run(pod, "cat made", files, {"KEY": key}, setup, env=env or {})

    assert [outcome(result()), outcome(result())] == [("a12", False), ("a12", True)]
    edited = result({"deps/b": "b"})
    assert outcome(edited) == ("ab12", False)
    assert "after a change to deps/b. --setup-input" in edited.err[0]
    assert outcome(result({"deps/b": "b"}, {"LEVEL": "x"})) == ("abx 12", False)
    assert outcome(result({"deps/b": "b"}, {"LEVEL": "x"}, "another")) == ("abx 7", False)


def test_setup_inputs_narrow_the_files_to_those_and_its_script_and_what_it_changes(pod):
    files = {"go.sh": "cat deps/*.in > made; echo ! >> conf", "deps/a.in": "a", "conf": "c", "train.py": ""}

    def after(edits):
        files.update(edits)
        return outcome(run(pod, "cat made conf", files, setup="sh go.sh", setup_inputs=("deps/*.in",)))

    assert after({}) == ("ac!", False)
    assert after({"train.py": "edited", "deps/notes": ""}) == ("ac!", True)
    assert after({"deps/b.in": "b"}) == ("abc!", False)
    assert after({"conf": "d"}) == ("abd!", False)
    assert after({"go.sh": "echo new > made"}) == ("new\nd", False)


@pytest.mark.parametrize(("pattern", "cause"), [("uv.lok", "matches none"), ("../x", "outside")])
def test_a_mistyped_setup_input_is_refused(pod, pattern, cause):
    result = run(pod, "true", {"uv.lock": ""}, setup="true", setup_inputs=(pattern,))

    assert f"{pattern}, which" in result.report.fault.message and cause in result.report.fault.message


def test_what_uv_sync_made_is_there_in_both_of_two_runs(pod):
    files = {"pyproject.toml": '[project]\nname = "p"\nversion = "1"\nrequires-python = ">=3.10"'}
    script = ".venv/bin/python -c 'import sys; print(sys.prefix[-5:])'"

    seen = [outcome(run(pod, script, files, setup="uv sync --no-config")) for _ in range(2)]

    assert seen == [(".venv", False), (".venv", True)]
    assert run(pod, "ls -A", files).out == ["pyproject.toml"]


@pytest.mark.parametrize("setup", ["sleep 600 &", "touch $SHM/data", "echo $KEY > $TMPDIR/key"])
def test_a_setup_whose_work_ends_with_the_run_is_repeated(tmp_path, setup):
    (tmp_path / "tmp").mkdir()
    places = {"SHM": str(tmp_path / "shm"), "TMPDIR": str(tmp_path / "tmp")}
    with pod_in(tmp_path, TPUSYSTEM_OWN_SHM="1", **places) as pod:
        pod.start()
        results = [run(pod, "true", secrets={"KEY": TOKEN}, setup=setup) for _ in range(2)]

    assert list(map(was_reused, results)) == [False, False]


def test_a_setup_is_repeated_after_another_that_may_have_undone_it(pod, tmp_path):
    seen = [outcome(run(pod, f"cat {tmp_path}/x", setup=f"echo {word} > {tmp_path}/x")) for word in "aba"]

    assert seen == [("a", False), ("b", False), ("a", False)]


def files_with(text, folder):
    return [path for path in folder.rglob("*") if path.is_file() and text.encode() in path.read_bytes()]


@pytest.mark.parametrize("ending", ["true", "false"])
@pytest.mark.parametrize("later", [{"owner": "another", "secrets": {"KEY": TOKEN}}, {"owner": "first"}])
def test_a_stored_login_is_gone_before_a_run_of_another_owner_or_without_the_secret(pod, later, ending):
    write(pod.folder / "home", {".netrc": "the image's\n", ".config/tool/settings": ""})
    places = "~/.netrc ~/.config/tool/token ~/token $VIRTUAL_ENV/token token"
    setup = f"echo $KEY | tee -a {places} > /dev/null; {ending}"

    first = run(pod, "cat ~/.netrc", secrets={"KEY": TOKEN}, setup=setup, owner="first")
    second = run(pod, "cat ~/.netrc", **later)

    assert (first.out, second.out) == (["the image's", "***"] if ending == "true" else [], ["the image's"])
    assert files_with(TOKEN, pod.folder) == [pod.folder / "secrets" / "KEY"]


def test_the_same_setup_of_another_person_starts_without_the_first_ones_login(pod):
    setup = "test -e ~/.login || echo $$ > ~/.login"

    first, again, other = (outcome(run(pod, "cat ~/.login", setup=setup, owner=who)) for who in "aab")

    assert again == (first[0], True) and other[0] != first[0]


def test_what_runs_save_in_their_home_outlasts_the_environment(pod):
    run(pod, "mkdir ~/saved; echo 1 > ~/saved/step", setup="echo > ~/scratch")

    assert run(pod, "cat ~/saved/step; test ! -e ~/scratch", setup="true").out == ["1"]
    assert outcome(run(pod, "cat ~/saved/step", setup="true")) == ("1", True)
    assert run(pod, "cat ~/saved/step").out == ["1"]


def test_the_images_variables_follow_the_home_folder(tmp_path):
    with pod_in(tmp_path, HF_HOME=str(tmp_path / "home/.cache/hf")) as pod:
        result = run(pod.start(), "cat ~/.cache/hf/token", setup="mkdir -p $HF_HOME; echo t > $HF_HOME/token")

    assert (result.out, list((tmp_path / "home").iterdir())) == (["t"], [])


@pytest.mark.parametrize("start", ["warm", "primed"])
def test_a_short_start_has_all_that_the_setup_left(pod, start):
    setup = f"pip install -q *.whl; echo {start} | tee made > ~/.login"
    code = "import jax, greeting, os; print(*open('made'), *open(os.path.expanduser('~/.login')))"
    files = wheel() | {"main.py": code}

    results = [run(pod, ("python", "main.py"), files, setup=setup, **{start: True}) for _ in range(2)]

    assert [(text.split(), reused) for text, reused in map(outcome, results)] == [
        ([start, start], False),
        ([start, start], True),
    ]


SETUPS = [
    "mkdir -p out/deep; cat a b > out/deep/ab; ln -s deep/ab out/link; echo $LEVEL > ~/.level",
    "echo $LEVEL >> a; rm b; echo $KEY | wc -c > $VIRTUAL_ENV/bin/key; chmod +x c",
]
MISCHIEF = [
    "true",
    "true",
    "echo more >> a",
    "echo more >> out/link",
    "rm -r out",
    "echo > $VIRTUAL_ENV/bin/key",
]
LOOK = "find . -printf '%p %y %m\\n' | sort; cat a b c out/link ~/.level $VIRTUAL_ENV/bin/key 2>&- || true"


@pytest.mark.parametrize("seed", [0, pytest.param(1, marks=pytest.mark.long)])
def test_any_history_gives_what_building_each_time_would(pod, tmp_path, seed):
    chance, reuses = random.Random(seed), 0
    choices = {
        "files": [{"a": a, "b": b, "c": c} for a in "12" for b in "34" for c in "56"],
        "env": [{}, {"LEVEL": "1"}],
        "secrets": [{}, {"KEY": "a secret"}, {"KEY": "a longer secret"}],
        "owner": ["first", "second"],
        "setup": SETUPS,
        "setup_inputs": [(), ("a", "b")],
    }
    fields = {name: chance.choice(options) for name, options in choices.items()}
    changes = chance.sample([*choices, "files", *[None] * 5], 12)
    with pod_in(tmp_path) as reference:
        reference.start()
        for step, (name, following) in enumerate(pairwise([None, *changes, None])):
            if name:
                fields[name] = chance.choice([one for one in choices[name] if one != fields[name]])
            # Before a change, it would bring about the rebuild that the change must.
            script = f"{LOOK}; echo; ({'true' if following else chance.choice(MISCHIEF)}) 2>&- || true"

            seen, reused = outcome(run(pod, script, **fields))

            assert (seen, False) == outcome(run(reference, script, **fields | {"owner": str(step)})), step
            reuses += reused
    assert reuses
