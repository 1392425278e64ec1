"""A Primed program finds its packages imported, and behaves as under `python` or is told why not."""

import os
import signal
import textwrap
from pathlib import Path

import pytest

from tests.agent.pod import Pod
from tests.agent.test_warm import DESCRIBE
from tests.cluster.tenant import until
from tpusystem.model.reports import NoticeReason

pytestmark = pytest.mark.slow

# A package that leaves word of each import, so that a test can wait for the priming.
PACKAGE = """
import os, pathlib
{body}
pathlib.Path({imports!r}, f"{{__name__}}-{{os.getpid()}}").touch()
"""
SHOW = """
import sys
primed = {name!r} in sys.modules
{before}
import {name}
print(primed, {name}.SEEN)
{after}
"""
READS = "SEEN = os.environ.get('SETTING')"


class Image:
    def __init__(self, pod, folder):
        self.pod, self.packages, self.imports = pod, folder / "site-packages", folder / "imports"

    def install(self, name, body):
        text = PACKAGE.format(body=textwrap.dedent(body), imports=str(self.imports))
        (self.packages / f"{name}.py").write_text(text)

    def run(self, name, before="", after="", files=None, **fields):
        files = {"main.py": SHOW.format(name=name, before=before, after=after), **(files or {})}
        return self.pod.run("python", "main.py", files=files, **{"primed": True, **fields})

    def primed_with(self, name):
        """The process that has imported it, and waits."""

        def probe():
            pids = (int(path.name.rpartition("-")[2]) for path in self.imports.glob(f"{name}-*"))
            return next((pid for pid in pids if Path(f"/proc/{pid}").exists()), None)

        return until(probe, self.pod.log)

    def prime(self, name, body, **options):
        self.install(name, body)
        assert self.run(name, **options).exit_code == 0
        return self.primed_with(name)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    folder = tmp_path_factory.mktemp("primed")
    for name in ("site-packages/__pycache__", "imports"):
        (folder / name).mkdir(parents=True)
    with Pod(folder, PYTHONPATH=str(folder / "site-packages")) as pod:
        yield Image(pod.start(), folder)


def notice(result, reason):
    return next((one.message for one in result.report.attempt.notices if one.reason is reason), None)


def test_the_second_run_finds_its_packages_imported_and_its_own_files_new(image):
    own = {"before": "import mine", "after": "print(mine.VALUE)"}
    image.prime("plain", "SEEN = 1; print('on import')", files={"mine.py": "VALUE = 'old'"}, **own)

    result = image.run("plain", files={"mine.py": "VALUE = 'new'"}, **own)

    assert (result.out, result.err) == (["on import", "True 1", "new"], [])


def test_a_package_that_the_last_run_did_not_import_is_not_preloaded(image):
    image.install("kept", "SEEN = 1")
    image.prime("dropped", "SEEN = 1", before="import kept")
    image.run("kept")
    image.primed_with("kept")

    assert image.run("dropped").out == ["False 1"]


def test_what_a_lazy_package_loads_when_asked_is_preloaded_and_watched_too(image):
    image.install("late", READS)
    lazy = "SEEN = 1\ndef __getattr__(name):\n    if name == 'seen':\n        import late\n        return 1\n"
    lazy += "    raise AttributeError(name)"
    image.install("lazy", lazy)
    image.run("lazy", after="from lazy import seen")
    image.primed_with("late")

    sets_it = "print('late' in sys.modules); import os; os.environ['SETTING'] = 'a'; from lazy import seen"
    result = image.run("lazy", after=sets_it)

    assert result.out == ["True 1", "True"]
    assert "SETTING" in notice(result, NoticeReason.VARIABLE_IGNORED)


def test_a_run_that_dies_at_a_typo_costs_the_next_nothing(image):
    image.prime("needed", "SEEN = 1")
    assert image.run("needed", before="def broken(:").exit_code == 1
    image.primed_with("needed")

    assert image.run("needed").out == ["True 1"]


def test_the_next_interpreter_is_primed_while_the_attempt_runs(image):
    image.install("early", "SEEN = 1")
    steps = """
import early, jax, os, time
print(os.getpid(), "is stepping")
step = jax.jit(lambda x: x + 1)
while True:
    step(1).block_until_ready()
    time.sleep(0.01)
"""
    image.pod.submit("python", "main.py", files={"main.py": steps}, primed=True)
    until(lambda: len(list(image.imports.glob("early-*"))) == 2, image.pod.log)
    image.pod.stop(0)
    image.pod.result()

    assert image.run("early").out == ["True 1"]


@pytest.mark.parametrize("by_a_scan", [False, True])
def test_a_runs_variable_that_a_package_has_read_gets_a_new_interpreter(image, by_a_scan):
    name = f"reader_{by_a_scan}"
    image.prime(name, "SEEN = dict(os.environ).get('SETTING')" if by_a_scan else READS, env={"SETTING": "a"})

    assert image.run(name, env={"SETTING": "b"}).out == ["False b"]
    image.primed_with(name)
    assert image.run(name, env={"SETTING": "b"}).out == ["True b"]


def test_so_does_one_that_python_reads_as_it_starts_also_with_nothing_preloaded(image):
    files = {"main.py": "import sys; print(sys.flags.optimize)"}

    for level in "012":
        assert image.pod.run(
            "python", "main.py", files=files, env={"PYTHONOPTIMIZE": level}, primed=True
        ).out == [level]


def test_one_that_no_package_has_read_does_not_and_the_last_runs_is_gone(image):
    image.prime("indifferent", READS, env={"TOKEN": "theirs"})

    result = image.run(
        "indifferent", after="import os; print(os.getenv('TOKEN'), os.getenv('RATE'))", env={"RATE": "1"}
    )

    assert result.out == ["True None", "None 1"]


def test_a_variable_that_the_program_sets_before_an_import_is_told_of_once_and_then_primed(image):
    image.prime("configured", READS)
    sets_it = "import os; os.environ.setdefault('SETTING', 'mine')"

    first = image.run("configured", before=sets_it)
    image.primed_with("configured")
    second = image.run("configured", before=sets_it)
    image.primed_with("configured")
    without = image.run("configured")

    assert first.out == ["True None"]
    assert "preloaded configured with other values of SETTING" in notice(first, NoticeReason.VARIABLE_IGNORED)
    assert "SETTING" in first.err[0]
    assert (second.out, second.err, second.report.attempt.notices) == (["True mine"], [], ())
    assert "SETTING" in notice(without, NoticeReason.VARIABLE_IGNORED)


def test_so_is_one_that_a_packages_package_has_read_but_not_one_set_after_the_import(image):
    image.install("inner", READS)
    image.prime("outer", "from inner import SEEN")
    sets_it = "import os; os.environ['SETTING'] = 'mine'"

    after = image.run("outer", after=sets_it)
    image.primed_with("outer")
    before = image.run("outer", before=sets_it)

    assert after.report.attempt.notices == ()
    assert "preloaded inner with other values of SETTING" in notice(before, NoticeReason.VARIABLE_IGNORED)


def test_what_a_package_adds_to_the_environment_appears_at_its_import_after_the_programs_flags(image):
    adds = "SEEN = 1; os.environ['LIBTPU_INIT_ARGS'] = os.environ.get('LIBTPU_INIT_ARGS', '') + ' --its'"
    image.prime("adding", adds)
    before = "import os; print(os.getenv('LIBTPU_INIT_ARGS')); os.environ['LIBTPU_INIT_ARGS'] = '--mine'"

    result = image.run("adding", before=before, after="print(os.environ['LIBTPU_INIT_ARGS'])")

    assert (result.out, result.err) == (["None", "True 1", "--mine --its"], [])


def test_the_programs_own_xla_flags_take_effect_and_no_backend_is_opened_ahead_of_it(image, tmp_path):
    image.install("opening", "import jax; SEEN = len(jax.devices())")
    image.prime("with_jax", "import jax; SEEN = 1", before="import opening")
    after = f"""
print('opening' in sys.modules)
import jax, os
os.environ['XLA_FLAGS'] = '--xla_dump_to={tmp_path}'
jax.jit(lambda x: x * 3)(1)
"""

    result = image.run("with_jax", after=after)

    assert (result.out, result.report.attempt.notices) == (["True 1", "False"], ())
    assert list(tmp_path.glob("*.txt"))
    assert "opening cannot be preloaded: it uses JAX's devices" in image.pod.log()


@pytest.mark.parametrize("change", ["in place", "a new package", "shadowed", "killed"])
def test_a_change_of_packages_discards_it(image, change):
    name, files = f"changing_{change[-3:]}", {}
    pid = image.prime(name, "SEEN = 'old'")
    if change == "in place":
        image.install(name, "SEEN = 'newer'")
    elif change == "a new package":
        image.install("another", "")
    elif change == "shadowed":
        files = {f"{name}.py": "SEEN = 'newer'"}
    else:
        os.kill(pid, signal.SIGKILL)

    expected = "newer" if change in ("in place", "shadowed") else "old"
    assert image.run(name, files=files).out == [f"False {expected}"]


def test_a_file_named_like_a_module_that_even_a_new_interpreter_has_starts_as_under_fresh(image):
    result = image.pod.run(
        "python",
        "-m",
        "main",
        "a",
        files={"main.py": "import pkgutil", "pkgutil.py": "print(1)"},
        primed=True,
    )

    assert result.out == ["1"]
    assert "pkgutil.py" in notice(result, NoticeReason.NOT_PRELOADED)


@pytest.mark.parametrize(
    ("target", "program"),
    [
        ("main.py", DESCRIBE),
        ("-m main", DESCRIBE),
        ("main.py", "import os, sys; print(sys.path[:4], os.getcwd(), sys.stdout.isatty())"),
        ("main.py", "import missing"),
        ("main.py", "import broken"),
        ("main.py", "raise KeyboardInterrupt"),
        ("missing.py", ""),
    ],
)
def test_it_reads_and_ends_as_under_python(image, target, program):
    fields = {"files": {"main.py": program, "broken.py": "1 / 0"}, "env": {"PYTHONPATH": "lib"}}

    fresh, primed = (image.pod.run("python", *target.split(), primed=it, **fields) for it in (False, True))

    assert (primed.out, primed.err, primed.exit_code) == (fresh.out, fresh.err, fresh.exit_code)


def test_the_systems_preload_serves_warm_runs_and_a_first_primed_one(tmp_path):
    for name in ("site-packages/__pycache__", "imports"):
        (tmp_path / name).mkdir(parents=True)
    with Pod(tmp_path, PYTHONPATH=str(tmp_path / "site-packages")) as pod:
        image, pod.preload = Image(pod, tmp_path), ("absent", "wanted")
        image.install("wanted", READS)
        pod.start()

        warm = image.run("wanted", primed=False, warm=True, env={"SETTING": "late"})
        image.primed_with("wanted")
        primed = image.run("wanted")

    assert warm.out == primed.out == ["True None"]
    assert "SETTING" in notice(warm, NoticeReason.VARIABLE_IGNORED)
    for result in (warm, primed):
        assert "could not preload absent" in notice(result, NoticeReason.NOT_PRELOADED)


def test_our_own_hooks_reading_the_runs_name_does_not_cost_the_interpreter(image):
    image.prime("hooked", "SEEN = 1; from tpusystem_agent.recorder import current; current.recorder()")

    assert image.run("hooked").out == ["True 1"]


def test_slow_imports_of_installed_packages_are_reported_for_other_starts(image):
    spin = (
        "import time\nend = time.process_time() + 3.1\nwhile time.process_time() < end: pass\nimport colorsys"
    )
    image.install("heavy", f"{spin}\nSEEN = 1")
    image.install("light", "SEEN = 1")

    assert image.run("heavy", primed=False).report.attempt.import_seconds == 3
    assert image.run("light", primed=False).report.attempt.import_seconds == 0
