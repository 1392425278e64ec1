"""What people change between two runs. Each kind of change has a few variants, which exclude each other."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from benchmarks.soak.same_as_new.project import SECRET_MARK, ProjectRun, wheel

Change = Callable[[ProjectRun], ProjectRun]
Kinds = Mapping[str, Sequence[Change]]

_WHEEL = "greeting-1.0-py3-none-any.whl"
_SEED_NUMPY = "import numpy; numpy_seeded = numpy.random.seed(0)"


def _all(*changes: Change) -> Change:
    def change(run: ProjectRun) -> ProjectRun:
        for one in changes:
            run = one(run)
        return run

    return change


def _first(line: str, cause: str = "") -> Change:
    return _all(lambda run: replace(run, imports=(line, *run.imports)), _refused_for(cause))


def _last(line: str) -> Change:
    return lambda run: replace(run, imports=(*run.imports, line))


def _after(module: str, line: str) -> Change:
    def change(run: ProjectRun) -> ProjectRun:
        at = run.imports.index(f"import {module}") + 1
        return replace(run, imports=(*run.imports[:at], line, *run.imports[at:]))

    return change


def _file(path: str, content: str | bytes) -> Change:
    data = content.encode() if isinstance(content, str) else content
    return lambda run: replace(run, files={**run.files, path: data})


def _refused_for(cause: str) -> Change:
    return lambda run: replace(run, causes=(*run.causes, cause)) if cause else run


def _by_flag(name: str, value: str) -> Change:
    return _all(lambda run: replace(run, env={**run.env, name: value}), _refused_for(name))


def _as_a_constant(name: str, value: str) -> Change:
    return _first(f"os.environ[{name!r}] = {value!r}", name)


def _from_an_argument(name: str, value: str) -> Change:
    def change(run: ProjectRun) -> ProjectRun:
        line = f"os.environ[{name!r}] = sys.argv[{len(run.arguments) + 1}]"
        return replace(_first(line, name)(run), arguments=(*run.arguments, value))

    return change


def _variable(name: str, one: str, other: str) -> list[Change]:
    ways = (_as_a_constant, one), (_from_an_argument, one), (_from_an_argument, other), (_by_flag, one)
    return [way(name, value) for way, value in ways]


def _secret(value: str) -> Change:
    return lambda run: replace(run, secrets={"TOKEN": SECRET_MARK + value})


def _own_toolkit(path: str) -> Change:
    return _file(path, f"ORIGIN = {path!r}\nAHEAD = SEEN = PLUGIN = None\nREGISTRY = []")


def _vendored(module: str, change: Change) -> Change:
    return _all(change, _first("sys.path.insert(0, 'vendor')", f"vendor/{module}"))


def _requirements(text: str, *changes: Change) -> Change:
    uses_it = _all(_file("requirements.txt", f"--no-index\n{text}\n"), _last("import greeting"), *changes)
    return lambda run: replace(uses_it(run), requirements="requirements.txt")


def _setup(*changes: Change) -> Change:
    script = 'cat parts/* > made; (cat made; echo "$REV $TOKEN" | cksum) > "$VIRTUAL_ENV/built"'
    return lambda run: replace(_all(_file("parts/a", "a"), *changes)(run), setup=("sh", "-c", script))


_TWO_WHEELS = _all(_file(f"a/{_WHEEL}", wheel("a")), _file(f"b/{_WHEEL}", wheel("b")))

OF_IMPORTS: Kinds = {
    "an edit": [_file("model.py", f"VALUE = {value}") for value in (2, 3)],
    "a package's variable": _variable("SETTING", "a", "b"),
    "a variable that a package sets": [_first("os.environ.setdefault('TOOLKIT_MODE', 'mine')")],
    "a variable of Python's": [_by_flag("PYTHONHASHSEED", "1"), _by_flag("PYTHONOPTIMIZE", "1")],
    "a secret": [_secret("first"), _secret("second")],
    "a module of the run's": [
        _vendored("toolkit", _own_toolkit("vendor/toolkit.py")),
        _own_toolkit("toolkit.py"),
    ],
    "a plugin": [_file("toolkit_plugin.py", "NAME = 'plugin'")],
    "a file of settings": [
        _file("toolkit.rc", "one"),
        _file("toolkit.rc", "two"),
        _all(_file("inner/toolkit.rc", "inner"), _first("os.chdir('inner')")),
    ],
    "another package": [_last("import extension")],
    "a seed": [
        _all(_last("import shuffler"), _first(f"import random; seeded = random.seed({n})")) for n in "01"
    ],
    "a side effect": [_first("print('early', file=open(LOG, 'a'), flush=True)"), _first("print('early')")],
    "a failure": [_first("sys.exit(3)"), _last("import missing")],
}
OF_JAX: Kinds = {
    "64 bits": _variable("JAX_ENABLE_X64", "1", "0"),
    "the generator": [_as_a_constant("JAX_DEFAULT_PRNG_IMPL", "rbg")],
    "an option": [_after("jax", "jax.config.update('jax_enable_x64', True)"), _last("import doubles")],
    "the order": [_first("import numpy")],
    "NumPy's seed": [_first(_SEED_NUMPY, "numpy.random"), _after("jax", _SEED_NUMPY)],
}
OF_ENVIRONMENTS: Kinds = {
    "requirements": [
        *(_requirements("--find-links w\ngreeting", _file(f"w/{_WHEEL}", wheel(text))) for text in "ab"),
        *(_requirements("-rbase.lock", _TWO_WHEELS, _file("base.lock", f"./{one}/{_WHEEL}")) for one in "ab"),
        *(_requirements(f"./${{REV}}/{_WHEEL}", _TWO_WHEELS, _by_flag("REV", one)) for one in "ab"),
    ],
    "setup": [_setup(), _setup(_file("parts/b", "b")), _setup(_secret("first")), _setup(_secret("second"))],
}
OF_REAL_PACKAGES: Kinds = {
    "optax": [
        _last("import optax"),
        _all(_last("import optax"), _vendored("optax", _file("vendor/optax.py", "__version__ = 'mine'"))),
    ],
    "matplotlib": [
        _last("import matplotlib"),
        _all(_last("import matplotlib"), _file("matplotlibrc", "lines.linewidth: 7")),
    ],
    "the precision": _variable("JAX_DEFAULT_MATMUL_PRECISION", "highest", "bfloat16"),
}

WITH_JAX = ProjectRun(("import jax", "import numpy", "import toolkit"))
