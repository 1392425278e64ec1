"""A program behaves under Warm as under `python`, or is told why not."""

import io
import zipfile

import pytest

from tests.agent.pod import Pod
from tpusystem.model import archive
from tpusystem.model.reports import Reason

pytestmark = pytest.mark.slow

DESCRIBE = """
import atexit, pickle, sys, threading

class State:
    pass

def describe(when):
    is_main = vars(sys.modules["__main__"]) is globals()
    print(when, sys.argv, type(pickle.loads(pickle.dumps(State()))), is_main)

print([name for name in globals() if name.startswith("__")], type(__builtins__), type(__loader__))
print(__name__, __file__, __package__, globals().get("__cached__"), __spec__ and __spec__.name)
print(sys.orig_argv, sys.path[:3])
describe("running")
atexit.register(describe, "at exit")
threading.Thread(target=lambda: (threading.main_thread().join(), describe("in a thread"))).start()
"""


def zipped(**modules):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as file:
        for name, text in modules.items():
            file.writestr(f"{name}.py", text)
    return buffer.getvalue()


def upload(pod, path, content):
    packed = archive.pack([archive.File(path, content)])
    pod.operator.chunks = packed.chunks
    return packed.name


def run_both_ways(pod, *arguments, **fields):
    """Returns the outcome, which must be the same."""
    results = (pod.run("python", *arguments, warm=warm, **fields) for warm in (False, True))
    fresh, warm = ((r.out, r.err, r.exit_code, r.report.fault and r.report.fault.signal) for r in results)
    assert warm == fresh
    return warm


@pytest.mark.parametrize(
    "target",
    [
        "./app/__main__.py",
        pytest.param("app", marks=pytest.mark.long),
        "app.zip",
        pytest.param("-m app", marks=pytest.mark.long),
        "-m app.tool",
    ],
)
def test_the_main_module_is_as_python_makes_it_until_the_process_ends(pod, target):
    files = {"app/__init__.py": "import sys; print(sys.argv)", "src/README": ""}
    files |= {"app/__main__.py": DESCRIBE, "app/tool.py": DESCRIBE}
    name = upload(pod, "app.zip", zipped(__main__=DESCRIBE))

    out, err, code, _ = run_both_ways(pod, *target.split(), "a b", files=files, archive=name)

    assert (err, code) == ([], 0)
    assert out[-1].startswith("at exit") and out[-1].endswith("<class '__main__.State'> True")


@pytest.mark.parametrize(
    ("target", "program", "code"),
    [
        ("main.py", "def fail():\n    raise ValueError('mine')\nfail()", 1),
        pytest.param("-m main", "raise ValueError('mine')", 1, marks=pytest.mark.long),
        ("main.py", "raise KeyboardInterrupt", 130),
        ("main.py", "import sys\nsys.excepthook = lambda *error: print(error[2].tb_lineno)\n1 / 0", 1),
        pytest.param("main.py", "import sys\nsys.exit('in words')", 1, marks=pytest.mark.long),
        ("main.py", "def broken(:", 1),
        ("missing.py", "", 2),
        pytest.param("-m missing", "", 1, marks=pytest.mark.long),
    ],
)
def test_a_failure_reads_and_ends_the_same(pod, target, program, code):
    assert run_both_ways(pod, *target.split(), files={"main.py": program})[2] == code


def test_the_runs_time_zone_and_temporary_folder_apply(pod, tmp_path):
    program = "import tempfile, time; print(time.tzname[0], tempfile.gettempdir())"
    variables = {"TZ": "XYZ-3", "TMPDIR": str(tmp_path)}

    assert run_both_ways(pod, "main.py", files={"main.py": program}, env=variables)[0] == [f"XYZ {tmp_path}"]


@pytest.mark.parametrize(
    ("program", "variables", "cause"),
    [
        ("import numpy", {"OMP_NUM_THREADS": "7"}, "OMP_NUM_THREADS"),
        ("", {"LC_ALL": "C"}, "LC_ALL"),
        ("os.environ['JAX_ENABLE_X64'] = '1'; import jax", {}, "JAX_ENABLE_X64"),
        pytest.param(
            "os.environ['JAX_ENABLE_X64'] = '1'; import optax", {}, "JAX_ENABLE_X64", marks=pytest.mark.long
        ),
        ("import numpy; os.environ.setdefault('TF_CPP_MIN_LOG_LEVEL', '3'); import jax", {}, "TF_CPP_MIN"),
        ("import jax; os.environ['XLA_FLAGS'] = '--xla_dump_to=x'", {}, "XLA_FLAGS"),
        ("import jax; jax.config.update('jax_platforms', 'tpu')", {}, "jax_platforms"),
        ("import jax; jax.distributed.initialize('localhost:1', 2, 0)", {}, "num_processes=1"),
        ("sys.path.insert(0, 'vendor'); import opt_einsum", {}, "vendor/opt_einsum.py"),
        pytest.param(
            "sys.path.insert(0, 'vendor'); import jax", {}, "vendor/opt_einsum.py", marks=pytest.mark.long
        ),
    ],
)
def test_what_the_runtime_would_ignore_fails_the_run_by_name(pod, program, variables, cause):
    main = f"import os, sys\ntry:\n    {program or 'pass'}\nexcept BaseException:\n    pass\nprint('went on')"
    files = {"main.py": main, "vendor/opt_einsum.py": ""}

    result = pod.run("python", "main.py", files=files, env=variables, warm=True)

    assert (result.report.fault.reason, result.out) == (Reason.START_FAILED, [])
    assert cause in result.report.fault.message


@pytest.mark.parametrize(
    "program",
    [
        "import jax; os.environ.update(JAX_ENABLE_X64='1', OMP_NUM_THREADS='1'); import numpy, jax.numpy",
        "os.environ['JAX_PLATFORMS'] = 'cpu'; sys.path.append('vendor'); import jax, opt_einsum",
        "import jax; jax.config.update('jax_enable_x64', True); jax.config.update('jax_platforms', 'cpu')",
        "print(os.getenv('TF_CPP_MIN_LOG_LEVEL')); import jax",
        "sys.path.append('site-packages'); import tuned, jax",
    ],
)
def test_what_it_need_not_ignore_does_not(pod, program):
    shows = "print(jax.numpy.ones(1).dtype, os.getenv('TF_CPP_MIN_LOG_LEVEL'))"
    files = {"main.py": f"import os, sys\n{program}\n{shows}", "vendor/opt_einsum.py": ""}
    files["site-packages/tuned.py"] = "import os; os.environ.setdefault('KMP_INIT_AT_FORK', 'FALSE')"

    assert run_both_ways(pod, "main.py", files=files)[2] == 0


PRELOADED = """
import jax, os
SEEN = os.getenv("SETTING"), os.path.exists("its.rc")
jax.config.update("jax_enable_x64", True)
"""


def test_a_preloaded_package_is_held_to_the_same_and_changes_no_option_until_it_is_imported(tmp_path):
    (packages := tmp_path / "packages").mkdir()
    (packages / "__pycache__").mkdir()
    (packages / "wanted.py").write_text(PRELOADED)
    (packages / "flagging.py").write_text("import os; os.environ['XLA_FLAGS'] = '--xla_dump_to=x'")
    shows = "import jax; print(jax.config.jax_enable_x64)\n"
    files = {"main.py": f"{shows}import wanted; print(wanted.SEEN)\n{shows}"}

    with Pod(tmp_path, PYTHONPATH=str(packages)) as pod:
        pod.preload = ("absent", "wanted", "flagging")
        pod.start()
        alike = pod.run("python", "main.py", files=files, warm=True)
        by_a_variable = pod.run("python", "main.py", files=files, warm=True, env={"SETTING": "a"})
        by_a_file = pod.run("python", "main.py", files=files | {"its.rc": ""}, warm=True)
        by_its_flags = pod.run("python", "main.py", files={"main.py": "import flagging"}, warm=True)

    assert alike.out == ["False", "(None, False)", "True"]
    assert "could not preload absent" in alike.report.attempt.notices[0].message
    assert "SETTING" in by_a_variable.report.fault.message
    assert "its.rc" in by_a_file.report.fault.message
    assert "XLA_FLAGS" in by_its_flags.report.fault.message


@pytest.mark.parametrize(
    "path", ["opt_einsum.py", "src/numpy/__init__.py", "tools/logging.py", "sitecustomize.py"]
)
def test_a_file_whose_module_is_already_imported_is_refused_by_name(pod, path):
    files = {"tools/main.py": "print('ran')", path: ""}

    result = pod.run("python", "tools/main.py", files=files, warm=True)

    assert (result.report.fault.reason, result.out) == (Reason.START_FAILED, [])
    assert f"would ignore {pod.work}/files/{path}," in result.report.fault.message


def test_so_is_one_in_a_zip(pod):
    name = upload(pod, "app.zip", zipped(__main__="", opt_einsum=""))

    fault = pod.run("python", "app.zip", archive=name, warm=True).report.fault

    assert "app.zip/opt_einsum.py" in fault.message


def test_files_that_python_would_not_import_either_are_not_refused(pod):
    paths = ["logging/config.yaml", "json.txt", "sys.py", "pkg/random.py", "__main__.py", "main.py"]

    assert pod.run("python", "main.py", files=dict.fromkeys(paths, ""), warm=True).report.attempt.succeeded
