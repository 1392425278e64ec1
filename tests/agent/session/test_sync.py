"""After a sync, a session gives what a new interpreter gives, or names the value that cannot."""

import functools
import io
import re
import shutil
import subprocess
import sys
import tempfile
from contextlib import redirect_stderr, suppress
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.agent.session.conftest import Bench


def in_a_new_interpreter(bench, cell, expression):
    with tempfile.TemporaryDirectory() as copy:
        # As an upload has it, without empty folders.
        for path in filter(Path.is_file, bench.local.rglob("*")):
            (target := Path(copy, path.relative_to(bench.local))).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, target)
        command = [sys.executable, "-S", "-B", "-c", f"{cell}\nprint(repr(({expression})))"]
        done = subprocess.run(command, cwd=copy, capture_output=True, text=True, check=False)
    return done.stdout.strip() if done.returncode == 0 else None


def shown(bench, expression):
    return bench.session.evaluate(f"repr(({expression}))")[0]


def named(capsys):
    found = re.search(r"These still hold old code: (.*?)\. ", capsys.readouterr().err)
    return set(re.split(", | and ", found[1])) if found else set()


BASE = """
WIDTH = {0}
def act(x): return x * {0}
class Layer:
    def run(self): return {0}
"""
MODEL = """
from base import WIDTH, Layer, act
class Net(Layer): pass
def apply(x, f=act): return f(x)
REGISTRY = {"act": act}
DOUBLE = 2 * WIDTH
"""
REGISTRY = """
MODELS = {}
def register(kind):
    assert kind.__name__ not in MODELS
    MODELS[kind.__name__] = kind
    return kind
"""
ONE, TWO = "X = 1", "X = 2"

CASES = {
    "an importer": (
        {"base.py": BASE.format(1), "model.py": MODEL},
        "import model",
        {"base.py": BASE.format(2)},
        "model.Net().run(), model.apply(1), model.REGISTRY['act'](1), model.DOUBLE",
    ),
    "names in cells": (
        {"base.py": BASE.format(1), "model.py": MODEL},
        "import base as b; from model import DOUBLE as D, Net; f = b.act; from base import *",
        {"base.py": BASE.format(2) + "NEW = 5"},
        "b.WIDTH, D, Net().run(), f(1), WIDTH, NEW",
    ),
    "a name that a cell has set since": (
        {"a.py": ONE + "; Y = 1"},
        "from a import X, Y\nX = 1",
        {"a.py": TWO + "; Y = 2"},
        "X, Y",
    ),
    "a removed name": ({"a.py": "X = Y = 1"}, "import a", {"a.py": ONE}, "hasattr(a, 'Y')"),
    "a circle that works from one side only": (
        {"a.py": "X = 1\nimport b\nY = b.Z", "b.py": "from a import X\nimport a\nZ = X + 1"},
        "import a, b",
        {"a.py": "X = 5\nimport b\nY = b.Z"},
        "a.Y, b.Z, b.a is a",
    ),
    "a package that exports": (
        {"p/__init__.py": "from .a import X\nfrom .b import b", "p/a.py": ONE, "p/b.py": "b = 7"},
        "import p",
        {"p/a.py": TWO},
        "p.X, p.a.X, p.b",
    ),
    "a submodule alone": (
        {"p/__init__.py": "", "p/q/a.py": ONE, "p/q/b.py": "from ..q import a\nX = a.X"},
        "import p.q.b",
        {"p/q/a.py": TWO},
        "p.q.a.X, p.q.b.X",
    ),
    "a submodule that somebody else imported": (
        {"p/__init__.py": "", "p/a.py": ONE, "m.py": "import p\nX = p.a.X"},
        "import p.a, m",
        {"p/a.py": TWO},
        "m.X",
    ),
    "a module that becomes a package": (
        {"a.py": ONE, "m.py": "from a import X"},
        "import m",
        {"a.py": None, "a/__init__.py": TWO},
        "m.X",
    ),
    "a folder that gains an __init__": (
        {"p/a.py": ONE},
        "import p.a",
        {"p/__init__.py": TWO},
        "vars(p).get('X'), p.a.X",
    ),
    "a deleted package": (
        {"p/__init__.py": "", "p/a.py": ONE, "m.py": "try: import p\nexcept ImportError: p = None"},
        "import m",
        {"p/__init__.py": None, "p/a.py": None},
        "m.p is None",
    ),
    "a new file that was looked for": (
        {"m.py": "try: from extra import X\nexcept ImportError: X = 0"},
        "import m",
        {"extra.py": ONE},
        "m.X",
    ),
    "a registry that the edited module fills": (
        {"registry.py": REGISTRY, "m.py": "import registry\n@registry.register\nclass A: pass\n"},
        "import m; from registry import MODELS",
        {"m.py": "import registry\n@registry.register\nclass B: pass\n"},
        "list(MODELS)",
    ),
    "a plug-in that is no longer imported": (
        {
            "registry.py": REGISTRY,
            "plug.py": "import registry\n@registry.register\nclass A: pass\n",
            "m.py": "import plug",
        },
        "import m, registry",
        {"m.py": "", "plug.py": "import registry\n@registry.register\nclass B: pass\n"},
        "list(registry.MODELS)",
    ),
    "a computed import": (
        {"a.py": ONE, "m.py": "import importlib\nX = importlib.import_module('ab'[0]).X"},
        "import a, m",
        {"a.py": TWO},
        "m.X",
    ),
    "an import by a library": (
        {"a.py": ONE, "m.py": "import pkgutil\nX = pkgutil.resolve_name('a:X')"},
        "import m",
        {"a.py": TWO},
        "m.X",
    ),
    "a folder added to the path": (
        {"vendor/a.py": ONE, "m.py": "import sys; sys.path.insert(0, 'vendor')\nfrom a import X"},
        "import m",
        {"vendor/a.py": TWO},
        "m.X",
    ),
    "a data file": (
        {"conf/size.txt": "1", "m.py": "import pathlib\nX = pathlib.Path('conf/size.txt').read_text()"},
        "from m import X",
        {"conf/size.txt": "2"},
        "X",
    ),
    "a data file with a computed name": (
        {"size1.txt": "1", "load.py": "def read(n): return open(f'size{n}.txt').read()"}
        | {"m.py": "import load\nX = load.read(1)"},
        "from m import X",
        {"size1.txt": "2"},
        "X",
    ),
    "a new file that was only looked for": (
        {"m.py": "import os\nX = [os.path.exists(f'flag{n}.txt') for n in range(2)]"},
        "import m",
        {"flag1.txt": ""},
        "m.X",
    ),
    "a new folder that was only looked for": (
        {"m.py": "import pathlib\nX = [pathlib.Path(f'set{n}').is_dir() for n in range(2)]"},
        "import m",
        {"set1/deep/plugin.py": ""},
        "m.X",
    ),
    "a file whose size was asked for": (
        {"size1.txt": "1", "m.py": "import os\nX = os.stat(f'size{0 + 1}.txt').st_size"},
        "import m",
        {"size1.txt": "22"},
        "m.X",
    ),
    "a new data file that a glob finds": (
        {"conf/a.txt": "1", "m.py": "import glob\nX = sorted(glob.glob('conf/*.txt'))"},
        "import m",
        {"conf/b.txt": "2"},
        "m.X",
    ),
}


@pytest.mark.parametrize(("files", "cell", "edit", "expression"), CASES.values(), ids=CASES)
def test_it_gives_what_a_new_interpreter_gives(bench, capsys, files, cell, edit, expression):
    bench.sync(files)
    bench.session.execute(cell)
    before = in_a_new_interpreter(bench, cell, expression)

    bench.sync(edit)

    assert shown(bench, expression) == in_a_new_interpreter(bench, cell, expression) != before
    assert named(capsys) == set()


def test_a_data_file_that_no_module_has_read_reloads_nothing(bench):
    # To resolve a path is to probe each folder on the way.
    module = "import other, pathlib\nSTATE, HERE = [], pathlib.Path(__file__).resolve()"
    bench.sync({"m.py": module, "other.py": "", "notes.txt": "1"})
    bench.session.execute("import m; m.STATE.append(1)")

    bench.sync({"notes.txt": "2"})

    assert shown(bench, "m.STATE") == "[1]"


MODULES = ["a", "b", "c", "p", "p.d", "p.e", "p.q.f"]
FORMS = [
    "import {0}\nSEEN.append({0}.TOTAL)",
    "from {0} import TOTAL as other\nSEEN.append(other)",
    "from {0} import total as other\nCALLS.append(other)",
    "from {0} import Kind as Parent\nclass Child(Parent): pass\nCALLS.append(Child().total)",
    "def late():\n    import {0} as other\n    return other.TOTAL\nCALLS.append(late)",
    "try:\n    from {0} import TOTAL as other\nexcept ImportError:\n    other = None\nSEEN.append(other)",
]


def source_of(number, uses):
    head = f"TOTAL = {number}\nSEEN, CALLS = [], []\ndef total(): return TOTAL\n"
    head += "class Kind:\n    def total(self): return TOTAL\n"
    return head + "\n".join(form.format(module) for form, module in uses)


def path_of(module):
    return "p/__init__.py" if module == "p" else f"{module.replace('.', '/')}.py"


SOURCES = st.builds(
    source_of,
    st.integers(0, 9),
    st.lists(st.tuples(st.sampled_from(FORMS), st.sampled_from(MODULES)), max_size=2),
)
PATHS = st.sampled_from(list(map(path_of, MODULES)))


@settings(max_examples=40)
@given(
    st.fixed_dictionaries({path_of(module): SOURCES for module in MODULES}),
    st.lists(st.sampled_from(MODULES), min_size=1, max_size=3, unique=True),
    st.lists(
        st.dictionaries(PATHS, SOURCES | SOURCES | st.none(), min_size=1, max_size=2), min_size=1, max_size=3
    ),
)
def test_any_history_of_edits_gives_what_a_new_interpreter_gives(files, imported, edits):
    cell = "\n".join(f"import {module} as m{at}" for at, module in enumerate(imported))
    modules = "".join(f"m{at}, " for at in range(len(imported)))
    expression = f"[(m.TOTAL, m.SEEN, [call() for call in m.CALLS]) for m in ({modules})]"
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        bench = Bench(Path(folder), patch)
        try:
            bench.sync(files)
            if in_a_new_interpreter(bench, cell, expression) is None:
                return
            bench.session.execute(cell)
            for edit in edits:
                found = None
                with suppress(ImportError, AttributeError), redirect_stderr(said := io.StringIO()):
                    bench.sync(edit)
                    found = shown(bench, expression)
                expected = in_a_new_interpreter(bench, cell, expression)
                if "still hold old code" in said.getvalue():
                    assert expected is None
                    return
                assert found == expected
        finally:
            bench.close()


def test_what_an_edit_does_not_affect_keeps_its_state(bench, capsys):
    bench.sync({"a.py": ONE, "data.py": "import jax\nrows = []\nclass Row: pass\nf = jax.jit(abs)"})
    bench.session.execute("import a, data; data.rows.append(1); row = data.Row()")

    bench.sync({"a.py": TWO, "notes.md": ""})

    assert shown(bench, "data.rows, isinstance(row, data.Row)") == "([1], True)"
    assert capsys.readouterr() == ("Reloaded a.\n", "")


def test_every_value_that_holds_old_code_is_named_until_it_is_made_again(bench, capsys):
    state = "import dataclasses, jax\n@jax.tree_util.register_dataclass\n"
    state += "@dataclasses.dataclass\nclass State: x: int\n"
    bench.sync({"base.py": BASE.format(1) + state, "model.py": MODEL + "import jax\nfast = jax.jit(act)"})
    old = """
        net = model.Net()
        class Sub(model.Net): pass
        jitted = jax.jit(base.act)
        partial = functools.partial(base.act, 1)
        method = base.Layer().run
        nested = {"a": [(base.State(jax.numpy.ones(1)),)]}
        def default(f=base.act): return f(1)
        closure = (lambda module: lambda: module.WIDTH)(base)
        generator = (f(1) for f in [base.act])
    """
    bench.session.execute("import functools, jax, base, model; from model import fast")
    bench.session.execute(old)
    bench.session.execute("""
        compiled = jax.jit(lambda x: base.act(x)).lower(1).compile()
        traced = jax.jit(lambda x: base.act(x))
        array, structure, own_jit = traced(1) + fast(1) + jitted(1), jax.tree.structure([1]), jax.jit(abs)
        class Own: pass
        own = Own()
    """)
    expected = {"net", "Sub", "jitted", "partial", "method", "nested", "default", "closure", "generator"}

    bench.sync({"base.py": BASE.format(2) + state})
    assert named(capsys) == expected | {"compiled"}
    assert shown(bench, "int(traced(1)), int(fast(1)), int(model.fast(1))") == "(2, 2, 2)"

    bench.sync({"model.py": MODEL + "fast = act"})
    assert named(capsys) == expected | {"compiled"}

    bench.sync({"other.py": ONE})
    bench.session.execute(old)
    bench.session.execute("import other; del compiled")
    bench.sync({"other.py": TWO})
    assert named(capsys) == set()


def test_names_that_have_lost_their_source_are_named(bench, capsys):
    bench.sync({"a.py": ONE, "base.py": BASE.format(1), "odd-name.py": ONE})
    bench.session.execute("""
        import a, importlib.util
        from base import WIDTH, act
        loaded = importlib.util.module_from_spec(importlib.util.spec_from_file_location("odd", "odd-name.py"))
    """)

    bench.sync({"a.py": None, "base.py": "", "odd-name.py": TWO})

    assert named(capsys) == {"a", "WIDTH", "act", "loaded"}
    with pytest.raises(ModuleNotFoundError):
        bench.session.execute("import a")


@pytest.mark.parametrize(
    ("edit", "error"),
    [
        (
            {"p/a.py": TWO, "p/b.py": "import p.a, new\n1 / 0", "new.py": "from p.a import X"},
            ZeroDivisionError,
        ),
        ({"p/a.py": "def ("}, SyntaxError),
        ({"p/a.py": None}, ImportError),
        ({"p/a.py": "raise KeyboardInterrupt"}, KeyboardInterrupt),
    ],
)
def test_a_failed_reload_leaves_all_old_code_and_the_edit_can_be_undone(bench, capsys, edit, error):
    files = {"p/__init__.py": "", "p/a.py": ONE, "p/b.py": "from p.a import X"}
    bench.sync(files)
    bench.session.execute("import sys, p.b; a, b = p.a, p.b")

    for attempt in (edit, {}):
        with pytest.raises(error):
            bench.sync(attempt)
        assert "Nothing was reloaded" in capsys.readouterr().err
        same = "p.a is a is sys.modules['p.a'], p.b is b is sys.modules['p.b'], 'new' in sys.modules"
        assert shown(bench, f"a.X, b.X, {same}") == "(1, 1, True, True, False)"

    bench.sync(dict.fromkeys(edit) | files)
    there = {str(path.relative_to(bench.remote)): path.read_text() for path in bench.remote.rglob("*.py")}
    assert there == files
    bench.sync({"p/a.py": "X = 3"})
    assert shown(bench, "b.X") == "3"


def test_functions_and_classes_from_the_client_use_the_new_code_or_are_named(bench, capsys):
    bench.sync({"base.py": BASE.format(1)})
    names = {"__name__": "the_clients_script"}
    exec("import base\nclass Sub(base.Layer): pass\ndef work(): return base.act(1), Sub().run()", names)
    # In one process, the client's `base` is the host's, and is pickled by its name as it would be.
    old, keep = sys.modules["base"], functools.partial(exec, "import __main__; __main__.kept = work")
    assert bench.session.call(names["work"]) == (1, 1)
    bench.session.call(keep, {"work": names["work"]})

    bench.sync({"base.py": BASE.format(2)})

    assert named(capsys) == {"kept"}
    new, request = sys.modules["base"], bench.runtime.request

    def on_the_host(*arguments, **fields):
        sys.modules["base"] = new
        return request(*arguments, **fields)

    sys.modules["base"], bench.runtime.request = old, on_the_host
    assert bench.session.call(names["work"]) == (2, 2)
