"""Wrappers as people write them, crossed with ways to end, on real agents and JAX processes.

A seeded sample has every wrapper and every ending. TPUSYSTEM_TEST_EXAMPLES=400 tries that many more.
"""

import itertools
import os
import random
from dataclasses import dataclass

import pytest

from tests.agent.supervisor.monitoring.exits.hosts import Host, run

pytestmark = pytest.mark.slow

TRAINER = """
import ctypes, os, signal, sys, threading

def is_chosen():
    return os.environ["TPUSYSTEM_RANK"] in os.environ["CHOSEN"]

def main(*_):
    if is_chosen():
        {before}
    import jax
    import numpy as np
    from jax.sharding import Mesh, NamedSharding, PartitionSpec
    if os.environ["TPUSYSTEM_WORLD_SIZE"] != "1":
        jax.distributed.initialize()
    rows = NamedSharding(Mesh(np.array(jax.devices()), ("d",)), PartitionSpec("d"))
    train_step = jax.jit(lambda batch: batch.mean())
    for step in range(6):
        if step == 3 and is_chosen():
            {during}
        float(train_step(jax.make_array_from_process_local_data(rows, np.ones((1, 8), np.float32))))
    with open(os.environ["TPUSYSTEM_OUTPUT_DIR"] + "/model", "w") as model:
        model.write("trained")
    {after}

if __name__ == "__main__":
    {entry}
"""
ENTRIES = {
    "plain": "main()",
    "absl": "from absl import app; app.run(main)",
    "hydra": "import hydra; hydra.main(config_path=None, version_base=None)(main)()",
}
LAUNCHERS = {
    "unchecked.py": "import subprocess, sys\nsubprocess.run([sys.executable, 'train.py'])",
    "system.py": "import os\nos.system('python train.py')",
    "popen.py": "import subprocess, sys\nsubprocess.Popen([sys.executable, 'train.py'])",
    "forks.py": "import multiprocessing, train\n"
    "child = multiprocessing.get_context('fork').Process(target=train.main)\nchild.start()\nchild.join()",
}
WRAPPERS = [
    "python train.py",
    "python train.py 2>&1 | tee train.log",
    "python train.py; echo done",
    "python train.py || true",
    "(python train.py) > train.log 2>&1; exit 0",
    'echo "$(python train.py)"',
    "python train.py & wait",
    "nohup python train.py &",
    "setsid sh -c 'python train.py | cat' &",
    "sleep 600 & python -m train | tail -n 20",
    "python train.py | cat; python -c 'print(\"plotted\")'",
    *(f"python {name}" for name in LAUNCHERS),
]
# None, a pipe, the background, a launcher and a fork. The others are in the long tier.
USUAL_WRAPPERS = [*WRAPPERS[:2], "nohup python train.py &", "python unchecked.py", "python forks.py"]


@dataclass(frozen=True)
class Ending:
    before: str = "pass"
    during: str = "pass"
    after: str = "pass"
    words: str | None = None
    """In the run's message, if it must fail."""
    exit_code: int | None = None


FAILURES = {
    "exception": Ending(
        during="raise ValueError('a bad record')", words="ValueError: a bad record", exit_code=1
    ),
    "sys.exit": Ending(during="sys.exit(3)", words="exited with code 3", exit_code=3),
    "os._exit": Ending(during="os._exit(4)", words="exited with code 4", exit_code=4),
    "own hook": Ending(during="sys.excepthook = print; 1 / 0", words="exited with code 1", exit_code=1),
    "SIGKILL": Ending(during="os.kill(os.getpid(), signal.SIGKILL)", words=""),
    "SIGSEGV": Ending(during="ctypes.string_at(0)", words=""),
    "last line": Ending(after="assert not is_chosen(), 'a bad model'", words="a bad model", exit_code=1),
    "import": Ending(before="import no_such_module", words="No module named 'no_such_module'", exit_code=1),
}
SUCCESSES = {
    "returns": Ending(),
    "sys.exit(0)": Ending(after="sys.exit(0)"),
    "caught": Ending(during="exec('try: sys.exit(3)\\nexcept SystemExit: pass')"),
    "child fails": Ending(during="os.system('python -c 1/0')"),
    "thread dies": Ending(during="threading.Thread(target=lambda: 1 / 0).start()"),
}
ENDINGS = FAILURES | SUCCESSES
# The hosts, and those of them that end in that way.
SLICES = [(1, "0"), (2, "0"), (2, "1"), (2, "01")]


def cases():
    generator = random.Random(0)
    every = list(itertools.product(WRAPPERS, ENTRIES, ENDINGS, SLICES))
    generator.shuffle(every)
    every = [case for case in every if is_possible(*case)]
    wanted = [(0, wrapper) for wrapper in WRAPPERS] + [(1, entry) for entry in ENTRIES]
    wanted += [(2, name) for name in ENDINGS] + [(3, shape) for shape in SLICES]
    chosen = []
    for case in every:
        # A wrapper or an entry is tried only by a failure that it could hide.
        new = [(at, value) for at, value in wanted if case[at] == value and (at > 1 or case[2] in FAILURES)]
        if new and (case[2] in SUCCESSES or any(at == 0 for at, _ in new) or all(at for at, _ in wanted)):
            chosen.append(case)
            wanted = [pair for pair in wanted if pair not in new]
    assert not wanted
    more = every[: int(os.environ.get("TPUSYSTEM_TEST_EXAMPLES", "0"))]
    usual = [case for case in chosen if case[0] in USUAL_WRAPPERS or case[2] == "returns"]
    return [
        pytest.param(*case, marks=() if case in usual else pytest.mark.long)
        for case in dict.fromkeys([*chosen, *more])
    ]


def is_possible(wrapper, entry, ending, _):
    """A forked child that has not imported JAX yet is a worker like any other, and its parent's affair."""
    return wrapper != "python forks.py" or (entry == "plain" and ending != "import")


def files(ending, entry="plain"):
    return {"train.py": TRAINER.format(**vars(ending), entry=ENTRIES[entry]), **LAUNCHERS}


def has_model(host):
    return any(host.work.glob(f"**/run-{host._runs}*/**/model"))


def check(hosts, wrapper, entry, name, chosen):
    ending = ENDINGS[name]

    outcome = run(hosts, "bash", "-c", wrapper, files=files(ending, entry), env={"CHOSEN": chosen})

    status = outcome.status
    if ending.words is None:
        assert (status.phase, status.exit_code) == ("Succeeded", 0), outcome
        assert all(map(has_model, hosts)), outcome
        return
    assert status.phase != "Succeeded", outcome
    assert ending.words in status.failure.message, outcome
    assert ending.exit_code in (None, status.exit_code), outcome
    if len(chosen) == 1:
        assert status.failure.worker == int(chosen), outcome
    assert "single out" not in status.failure.message, outcome


@pytest.mark.parametrize(("wrapper", "entry", "ending", "shape"), cases(), ids=str)
def test_a_run_has_succeeded_exactly_when_its_trainer_has(hosts, wrapper, entry, ending, shape):
    size, chosen = shape
    check(hosts[:size], wrapper, entry, ending, chosen)


TRUSTS_THE_EXIT_CODE = """
from tpusystem_agent.supervisor.monitoring.exits.follower import ExitFollower
ExitFollower.failure = lambda _: None
"""
LEAVES_THE_BACKGROUND = """
from tpusystem_agent.supervisor.monitoring.exits.background import Background
Background._without_companions = lambda *_: []
"""


@pytest.mark.long
@pytest.mark.parametrize(
    ("bug", "wrapper", "ending"),
    [(TRUSTS_THE_EXIT_CODE, WRAPPERS[1], "exception"), (LEAVES_THE_BACKGROUND, WRAPPERS[7], "returns")],
    ids=["trusts the exit code", "leaves the background"],
)
def test_the_search_catches_a_planted_bug(tmp_path, bug, wrapper, ending):
    with Host(tmp_path) as host, pytest.raises(AssertionError, match="Every worker exited 0"):
        check([host.start(before_main=bug)], wrapper, "plain", ending, "0")


FIRST_TIME = Ending(during="assert os.path.exists('tried'), 'first try'")


def test_a_wrapper_that_tries_again_has_succeeded_and_says_what_it_got_over(hosts):
    wrapper = "until python train.py; do touch tried; done"

    status = run(hosts[:1], "sh", "-c", wrapper, files=files(FIRST_TIME), env={"CHOSEN": "0"}).status

    assert status.phase == "Succeeded"
    assert "went on after train.py exited with code 1: AssertionError: first try" in status.warning


POOL = """
import multiprocessing, time, train
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(train.main)
        pool.apply_async(time.sleep, [600])
"""
LOADER = Ending(during="os.system('python loader.py')")
OTHERS = {
    "pool.py": POOL,
    "loader.py": "import jax, os\njax.devices()\nos.abort()",
    "plot.py": "import no_such_module",
    "late.py": "import helper",
    "optional.py": "raise ValueError('nothing to tidy')",
}


@pytest.mark.parametrize(
    ("wrapper", "ending"),
    [
        ("python pool.py", Ending()),
        ("python train.py | cat", LOADER),
        ("python train.py; python plot.py || true", Ending()),
        ("python train.py | cat", Ending(after="os._exit(0)")),
        ("python train.py | cat", Ending(after="os.execvp('true', ['true'])")),
        ("NO_EXIT_CHECK=1 python train.py || true", FAILURES["exception"]),
        ("python -c 'import no_such_module' || echo absent", Ending()),
        ("python optional.py || true", Ending()),
        ("python late.py || (touch helper.py; python late.py)", Ending()),
        ("python -m tool --version || touch tool.py; python -m tool", Ending()),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_successes_stay_successes(hosts, wrapper, ending):
    outcome = run(hosts[:1], "bash", "-c", wrapper, files=files(ending) | OTHERS, env={"CHOSEN": "0"})

    assert outcome.status.phase == "Succeeded", outcome


@pytest.mark.parametrize(
    ("wrapper", "words"),
    [
        ("python trian.py", "can't open file"),
        ("python trian.py 2> log | cat", "can't open file 'trian.py'"),
        ("python -m trian 2> log | cat", "No module named trian"),
        ("python plot.py | cat; python -c pass", "No module named 'no_such_module'"),
        ("pyhton train.py", "pyhton: command not found"),
        ("PYTHONPATH=. python slow.py 2>&1 | tee log; echo done", "KeyError: 'labels'"),
    ],
)
def test_a_mistake_on_every_host_gives_just_the_error(hosts, wrapper, words):
    slow = "import time\ntime.sleep(3)\n{}['labels']"
    for_all = run(hosts, "bash", "-c", wrapper, files=OTHERS | {"slow.py": slow}).status

    assert for_all.phase == "Failed"
    assert words in for_all.message and "single out" not in for_all.message


def test_one_of_two_trainers_side_by_side_fails_the_run(hosts):
    wrapper = "CHOSEN=0 python train.py & CHOSEN=- python train.py & wait"

    assert run(hosts[:1], "sh", "-c", wrapper, files=files(FAILURES["sys.exit"])).status.exit_code == 3


COUNTS_KILLS_IN_A_FILE = """
from tpusystem_agent.supervisor.monitoring.exits import evidence
evidence.memory_kills = lambda: int((folder / "oom").exists())
"""


def test_the_kernels_kill_for_want_of_memory_is_seen_through_a_pipe(tmp_path):
    """A test has no cgroup of its own, so a file stands in for the kernel's count."""
    killed = Ending(during=f"open('{tmp_path}/oom', 'w'); os.kill(os.getpid(), signal.SIGKILL)")
    with Host(tmp_path) as host:
        host.start(before_main=COUNTS_KILLS_IN_A_FILE)
        status = run([host], "sh", "-c", WRAPPERS[1], files=files(killed), env={"CHOSEN": "0"}).status

    assert (status.phase, status.reason, status.exit_code) == ("Failed", "OutOfMemory", 137)
