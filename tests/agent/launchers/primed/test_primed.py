"""A Primed program finds its packages imported, or starts over. Either way it behaves as under Fresh."""

import os
import signal
import sys
import textwrap
from pathlib import Path

import pytest

from tests.agent.launchers.runtime.test_warm import DESCRIBE
from tests.agent.pod import Pod
from tests.cluster.tenant import until
from tpusystem.model.reports import NoticeReason

pytestmark = pytest.mark.slow

STARTING_OVER = "tpusystem: Starting over in a new interpreter, because "
# A package that leaves word of each import, so that a test can wait for the priming.
PACKAGE = """
import os, sys
AHEAD = "-c" in sys.orig_argv
{body}
open({imports!r} + f"/{{__name__}}-{{os.getpid()}}", "w").close()
"""
SHOW = """
import os, sys
{before}
import {name}
print({name}.AHEAD, {name}.SEEN)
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


def new_image(folder, **variables):
    for name in ("site-packages/__pycache__", "imports"):
        (folder / name).mkdir(parents=True)
    return Image(Pod(folder, PYTHONPATH=str(folder / "site-packages"), **variables), folder)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    image = new_image(tmp_path_factory.mktemp("primed"))
    with image.pod:
        image.pod.start()
        yield image


@pytest.fixture
def name(image):
    """Of a package that no other test has."""
    return f"package{len(list(image.packages.iterdir()))}"


def notice(result, reason):
    return next((one.message for one in result.report.attempt.notices if one.reason is reason), None)


def why_it_started_over(result):
    [line] = [line for line in result.err if line.startswith(STARTING_OVER)]
    return line.removeprefix(STARTING_OVER)


def test_the_second_run_finds_its_packages_imported_and_its_own_files_new(image, name):
    own = {"before": "print('first'); import mine", "after": "print(mine.VALUE)"}
    image.prime(name, "SEEN = 1; print('on import')", files={"mine.py": "VALUE = 'old'"}, **own)

    result = image.run(name, files={"mine.py": "VALUE = 'new'"}, **own)

    assert (result.out, result.err) == (["first", "on import", "True 1", "new"], [])


def test_before_its_import_nothing_shows_that_a_package_is_there(image, name):
    changes = """
    import logging, random, signal, warnings
    SEEN = random.seed(1)
    os.environ['ITS_OWN'] = 'set'
    sys.path.append('/its/own')
    sys.setrecursionlimit(4321)
    sys.excepthook = print
    signal.signal(signal.SIGUSR1, signal.SIG_IGN)
    logging.basicConfig(level=5)
    warnings.simplefilter('error', BytesWarning)
    """
    describe = f"""
import logging, random, signal, warnings
print({name!r} in sys.modules, os.getenv('ITS_OWN'), sys.path[-1], sys.getrecursionlimit(), logging.root)
print(sys.excepthook is print, signal.getsignal(signal.SIGUSR1), warnings.filters[0])
print(random.getstate() == random.Random(1).getstate(), sorted(set(sys.modules) & sys.stdlib_module_names))
"""
    image.prime(name, changes, before=describe, after=describe)

    primed, fresh = (image.run(name, before=describe, after=describe, primed=it) for it in (True, False))

    assert (primed.out.pop(3), fresh.out.pop(3)) == ("True None", "False None")
    assert (primed.out, primed.err) == (fresh.out, fresh.err)


def test_the_run_that_is_learnt_from_begins_with_the_same_modules_as_the_next(tmp_path):
    """An import that only the next one needs would have it start over, every time."""
    # Since Python 3.13, `-c` itself imports linecache, which only spares the next one an import.
    image, show = (
        new_image(tmp_path),
        "print(sorted(set(sys.modules) & sys.stdlib_module_names - {'linecache'}))",
    )
    image.install("package", "SEEN = 1")
    with image.pod:
        image.pod.start()
        first = image.run("package", before=show)
        image.primed_with("package")
        second = image.run("package", before=show)

    assert (second.out, second.err) == ([first.out[0], "True 1"], [])


def test_what_a_lazy_package_loads_when_asked_is_primed_too(image):
    image.install("late", READS)
    image.install("lazy", "SEEN = 1\ndef __getattr__(name):\n    return name == 'late' and __import__(name)")
    asks = "from lazy import late; print(late.AHEAD)"
    image.run("lazy", after=asks)
    image.primed_with("late")

    assert image.run("lazy", after=asks).out == ["True 1", "True"]


def test_a_run_that_dies_at_a_typo_costs_the_next_nothing(image, name):
    image.prime(name, "SEEN = 1")
    assert image.run(name, before="def broken(:").exit_code == 1
    image.primed_with(name)

    assert image.run(name).out == ["True 1"]


def test_the_next_interpreter_is_primed_while_each_attempt_runs(image):
    image.install("early", "SEEN = 1")
    steps = """
import early, jax, os, time
print(os.getpid(), "is stepping")
step = jax.jit(lambda x: x + 1)
while True:
    step(1).block_until_ready()
    time.sleep(0.01)
"""
    for imports in (2, 3):
        image.pod.submit("python", "main.py", files={"main.py": steps}, primed=True)
        until(lambda wanted=imports: len(list(image.imports.glob("early-*"))) == wanted, image.pod.log)
        image.pod.stop(0)
        image.pod.result()

    assert image.run("early", after="import jax").out == ["True 1"]


@pytest.mark.parametrize(
    "body",
    [
        READS,
        pytest.param("SEEN = dict(os.environ).get('SETTING')", marks=pytest.mark.long),
        "SEEN = next((value for key, value in os.environ.items() if key.startswith('SETT')), None)",
        pytest.param("SEEN = os.environb.get(b'SETTING', b'').decode() or None", marks=pytest.mark.long),
    ],
    ids=["by name", "in a copy", "by prefix", "as bytes"],
)
def test_an_import_that_reads_a_variable_of_the_runs_is_done_by_the_run(image, name, body):
    image.install(name, body)
    image.install(f"{name}_first", "")
    first = {"before": f"import {name}_first", "after": f"print({name}_first.AHEAD)"}
    image.run(name, **first)
    image.primed_with(f"{name}_first")

    for value in "aab":
        result = image.run(name, env={"SETTING": value}, **first)
        assert result.out[0] == f"False {value}"
        image.primed_with(f"{name}_first")

    assert (result.out[1], result.err) == ("True", [])


def test_a_variable_that_python_reads_as_it_starts_gets_a_new_interpreter(image, name):
    image.prime(name, "SEEN = sys.flags.optimize")

    result = image.run(name, env={"PYTHONOPTIMIZE": "1"})

    assert result.out == ["False 1"]
    assert "PYTHONOPTIMIZE" in why_it_started_over(result)


def test_a_variable_that_no_package_reads_costs_nothing(image, name):
    image.prime(name, "SEEN = [key for key in os.environ if key.startswith('ITS_')]")

    assert image.run(name, after="print(os.getenv('RATE'))", env={"RATE": "1"}).out == ["True []", "1"]


def test_a_waiting_interpreter_holds_nothing_of_the_last_runs_variables(image, name):
    token = os.urandom(16).hex()
    image.install(f"{name}_reader", READS)
    copies = "os.environ['SETTING'] = os.environ['COPY'] = os.environ['TOKEN']"
    variables = {"TOKEN": token, "PYTHONPATH": f"/{token}", "PATH": f"{Path(sys.executable).parent}:/{token}"}

    pid = image.prime(name, "SEEN = 1", before=copies, after=f"import {name}_reader", env=variables)

    assert name.encode() in (memory := memory_of(pid))
    assert token.encode() not in memory
    assert token not in "".join(path.read_text() for path in image.pod.work.glob("*/imports"))


def memory_of(pid):
    """All that it can write to, which includes its first environment."""
    regions = (line.split() for line in Path(f"/proc/{pid}/maps").read_text().splitlines())
    spans = [[int(end, 16) for end in span.split("-")] for span, mode, *_ in regions if "w" in mode]
    with Path(f"/proc/{pid}/mem").open("rb", buffering=0) as memory:
        return b"".join(os.pread(memory.fileno(), end - start, start) for start, end in spans)


def test_a_constant_that_the_program_sets_is_primed_and_never_reaches_another_program(image, name):
    image.prime(name, READS)
    sets_it = "os.environ.setdefault('SETTING', 'mine')"

    first = image.run(name, before=sets_it)
    image.primed_with(name)
    second = image.run(name, before=sets_it)
    image.primed_with(name)
    without = image.run(name)

    assert (first.out, without.out) == (["False mine"], ["False None"])
    assert "SETTING" in why_it_started_over(first) and "SETTING" in why_it_started_over(without)
    assert (second.out, second.err) == (["True mine"], [])
    assert first.report.attempt.number == 1 and first.report.attempt.notices == ()


def test_so_is_a_warning_filter(image, name):
    ignores = "import warnings; warnings.filterwarnings('ignore', 'old')"
    image.prime(name, "import warnings; SEEN = warnings.warn('old')", before=ignores)

    quiet = image.run(name, before=ignores)
    image.primed_with(name)
    loud = image.run(name, before="import warnings")

    assert (quiet.out, quiet.err) == (["True None"], [])
    assert "UserWarning: old" in "".join(loud.err)


@pytest.mark.parametrize(
    ("body", "before", "files", "cause"),
    [
        (
            "SEEN = 'image'",
            "sys.path.insert(0, 'vendor')",
            {"vendor/{name}.py": "AHEAD = SEEN = 0"},
            "the program ends",
        ),
        pytest.param(
            "SEEN = 'image'",
            "",
            {"{name}.py": "AHEAD = SEEN = 0"},
            "the program ends",
            marks=pytest.mark.long,
        ),
        (
            "try:\n    from extra import SEEN\nexcept ImportError:\n    SEEN = 0",
            "",
            {"extra.py": "SEEN = 1"},
            "extra.py",
        ),
        ("SEEN = os.path.exists('its.rc')", "", {"its.rc": ""}, "its.rc"),
        pytest.param(
            "SEEN = os.path.isdir(os.getcwd() + '/data')", "", {"data/a": ""}, "/data", marks=pytest.mark.long
        ),
        pytest.param("SEEN = os.listdir()", "", {}, "", marks=pytest.mark.long),
        ("SEEN = os.getcwd()", "os.chdir('/')", {}, "the working folder"),
        ("SEEN = sys.argv[0]", "", {}, ""),
        pytest.param(
            "SEEN = hasattr(sys.modules['__main__'], '__file__')", "", {}, "", marks=pytest.mark.long
        ),
        ("SEEN = 'stub' in sys.modules", "sys.modules['stub'] = None", {}, "sys.modules['stub']"),
        ("SEEN = os.cpu_count()", "os.cpu_count = lambda: 99", {}, "os.cpu_count"),
        ("SEEN = 'colorsys' in sys.modules", "import colorsys", {}, "imports colorsys where"),
        ("SEEN = random.random() == 0.8444218515250481", "random.seed(0)", {}, "`random`"),
        (
            "SEEN = logging.info('hello')",
            "logging.basicConfig(level=1, stream=sys.stdout)",
            {},
            "root logger",
        ),
        (
            "SEEN = locale.setlocale(locale.LC_TIME)",
            "locale.setlocale(locale.LC_TIME, 'C.UTF-8')",
            {},
            "locale",
        ),
        (
            "from importlib.metadata import entry_points\nSEEN = len(entry_points(group='its'))",
            "",
            {"mine.egg-info/entry_points.txt": "[its]\na = b", "mine.egg-info/PKG-INFO": "Name: mine"},
            "mine.egg-info",
        ),
    ],
)
def test_an_import_under_other_conditions_gives_what_fresh_gives(image, name, body, before, files, cause):
    """With no cause, the package is never primed."""
    common = "import locale, logging, random\n"
    image.install(name, common + body)
    image.run(name, before=common)
    if cause:
        image.primed_with(name)
    options = {"before": common + before, "files": {key.format(name=name): files[key] for key in files}}

    first, second, fresh = (image.run(name, primed=it, **options) for it in (True, True, False))

    assert first.out == fresh.out and fresh.exit_code == 0
    assert second.out[-1].split()[1:] == fresh.out[-1].split()[1:]
    if cause:
        assert cause in why_it_started_over(first)


def test_a_package_that_only_the_last_program_imported_changes_nothing(image, name):
    image.install(f"{name}_base", "SEEN = [] ")
    image.prime(name, f"import {name}_base; SEEN = {name}_base.SEEN.append(1)", before=f"import {name}_base")

    result = image.run(f"{name}_base")

    assert result.out == ["False []"]
    assert why_it_started_over(result) == f"the program ends, and {name} was primed."


@pytest.mark.parametrize(
    "effect",
    [
        "print('once', file=open(LOG, 'a'))",
        "os.system(f'echo once >> {LOG}')",
        "os.mkdir(LOG + '.d'); print('once', file=open(LOG, 'a'))",
    ],
)
def test_starting_over_repeats_no_side_effect_and_no_output(image, name, tmp_path, effect):
    image.prime(name, READS)
    before = f"LOG = {str(tmp_path / 'log')!r}\nprint('out')\nprint('err', file=sys.stderr)\n{effect}"

    result = image.run(name, before=before, env={"SETTING": "a"})

    assert (result.out, result.err[1:]) == (["out", "False a"], ["err"])
    assert (tmp_path / "log").read_text() == "once\n"
    assert "at main.py:6" in why_it_started_over(result)


@pytest.mark.parametrize(("ending", "code"), [("os._exit(3)", 3), ("os.abort()", 134)])
def test_a_program_that_dies_on_trial_loses_no_output(image, name, ending, code):
    image.prime(name, READS)

    result = image.run(name, before=f"print('last words')\n{ending}")

    assert (result.out, result.exit_code) == (["last words"], code)


def test_jax_takes_the_programs_settings_flags_and_all(tmp_path):
    """JAX sets itself up as on a TPU, and is never asked to open one."""
    program = """
import os, sys
os.environ["LIBTPU_INIT_ARGS"] = sys.argv[1]
os.environ["XLA_FLAGS"] = "--xla_dump_to=" + sys.argv[2]
import jax
jax.config.update("jax_enable_x64", True)
import last
print(last.AHEAD, last.SEEN, os.environ["LIBTPU_INIT_ARGS"], jax.jit(lambda x: x * 3.0)(1).dtype)
import opening
print(opening.AHEAD)
"""
    image = new_image(tmp_path, JAX_FORCE_TPU_INIT="1")
    image.install("last", "import jax; SEEN = jax.config.jax_enable_x64")
    image.install("opening", "import jax; SEEN = jax.devices()")
    barrier = "--xla_tpu_use_enhanced_launch_barrier"

    def run(flags, dump):
        result = image.pod.run("python", "main.py", flags, dump, files={"main.py": program}, primed=True)
        image.primed_with("last")
        assert list(Path(dump).glob("*.txt"))
        return result.out

    with image.pod:
        image.pod.start()
        assert run("--a", f"{tmp_path}/a") == [f"False True --a {barrier}=true float64", "False"]
        program = program.replace("3.0", "4.0")
        assert run("--b", f"{tmp_path}/b") == [f"True True --b {barrier}=true float64", "False"]
        program = program.replace("4.0", "5.0")
        assert run(f"{barrier}=false", f"{tmp_path}/c") == [f"True True {barrier}=false float64", "False"]


def test_a_trainers_usual_packages_are_all_primed(image, name):
    packages = "import jax, optax, orbax.checkpoint, scipy.stats"
    image.prime(name, "SEEN = 1", before=packages)

    result = image.run(name, before=packages, env={"RATE": "1", "LIBTPU_INIT_ARGS": "--a"})

    assert (result.out, result.err) == (["True 1"], [])


@pytest.mark.parametrize("change", ["in place", "a new package", "killed"])
def test_a_change_of_packages_discards_it(image, name, change):
    pid = image.prime(name, "SEEN = 'old'")
    if change == "in place":
        image.install(name, "SEEN = 'newer'")
    elif change == "a new package":
        image.install("another", "")
    else:
        os.kill(pid, signal.SIGKILL)

    assert image.run(name).out == [f"False {'newer' if change == 'in place' else 'old'}"]


def test_a_file_named_like_a_module_of_the_interpreters_own_is_used(image, name):
    image.prime(name, "SEEN = 1")

    result = image.run(name, after="import pkgutil", files={"pkgutil.py": "print('mine')"})

    assert result.out == ["True 1", "mine"]


@pytest.mark.parametrize(
    ("target", "program"),
    [
        ("main.py", DESCRIBE),
        pytest.param("-m main", DESCRIBE, marks=pytest.mark.long),
        ("main.py", "import os, sys; print(sys.path, os.getcwd(), sys.stdout.isatty(), sys.executable)"),
        ("main.py", "import os; print(sorted(os.environ))"),
        pytest.param("main.py", "import missing", marks=pytest.mark.long),
        ("main.py", "import broken"),
        pytest.param("main.py", "import deprecated", marks=pytest.mark.long),
        pytest.param("main.py", "raise KeyboardInterrupt", marks=pytest.mark.long),
        ("missing.py", ""),
    ],
)
def test_it_reads_and_ends_as_under_python(image, name, target, program):
    image.install(name, "")
    files = {"main.py": f"import {name}\n{program}", "broken.py": "1 / 0"}
    files["deprecated.py"] = "import warnings; warnings.warn('old', DeprecationWarning, stacklevel=2)"

    def run(primed):
        result = image.pod.run(
            "python", *target.split(), primed=primed, files=files, env={"PYTHONPATH": "lib"}
        )
        return (
            result.out,
            [line for line in result.err if not line.startswith(STARTING_OVER)],
            result.exit_code,
        )

    fresh, learning = run(False), run(True)
    if program:
        image.primed_with(name)

    assert fresh == learning == run(True)


def test_the_exit_code_of_a_program_that_replaces_itself_counts_as_under_fresh(image):
    files = {"main.py": "import jax, os; jax.distributed.initialize(); os.execvp('true', ['true'])"}

    fresh, primed = (image.pod.run("python", "main.py", files=files, primed=one) for one in (False, True))

    assert (fresh.report.fault, primed.report.fault) == (None, None)


def test_the_systems_preload_serves_a_first_primed_run(tmp_path):
    image = new_image(tmp_path)
    image.pod.preload = ("wanted", "absent")
    image.install("wanted", READS)
    with image.pod:
        image.pod.start().begin_epoch()
        until(lambda: "absent cannot be preloaded" in image.pod.log(), image.pod.log)
        until(lambda: len(list(image.imports.iterdir())) == 3, image.pod.log)

        result = image.run("wanted")

    assert result.out == ["True None"]
    assert "could not preload absent" in notice(result, NoticeReason.NOT_PRELOADED)


def test_a_package_that_looks_at_the_stack_or_the_main_module_is_primed(image, name):
    image.prime(name, "import inspect, multiprocessing; SEEN = bool(inspect.stack())")

    assert image.run(name).out == ["True True"]


def test_a_package_that_keeps_the_list_of_arguments_finds_the_programs_in_it(image, name):
    image.prime(name, "from sys import argv as SEEN")

    assert image.run(name).out == ["True ['main.py']"]


def test_our_own_hooks_reading_the_runs_name_does_not_cost_the_interpreter(image, name):
    image.prime(name, "SEEN = 1; from tpusystem_agent.injected.recorder import current; current.recorder()")

    assert image.run(name).out == ["True 1"]


def test_reporting_the_time_of_a_slow_import_does_not_cost_the_interpreter(image, name):
    spin = "import time\nend = time.process_time() + 3.1\nwhile time.process_time() < end: pass"
    image.prime(name, f"{spin}\nimport colorsys\nSEEN = 1")

    assert image.run(name).out == ["True 1"]


def test_slow_imports_are_reported_under_fresh_and_under_primed_if_they_cannot_be_primed(image):
    spin = "import time\nend = time.process_time() + 3.1\nwhile time.process_time() < end: pass"
    image.install("heavy", f"{spin}\nimport colorsys\nSEEN = 1")
    image.install("light", "SEEN = 1")

    assert image.run("heavy", primed=False).report.attempt.import_seconds == 3
    assert image.run("light", primed=False).report.attempt.import_seconds == 0
    late = image.run("heavy", before="os.mkdir('logs')")
    assert "cannot be primed, because the program changes a file at main.py:3" in notice(
        late, NoticeReason.NOT_PRELOADED
    )
