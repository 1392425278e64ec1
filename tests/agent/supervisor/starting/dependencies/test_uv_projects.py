"""A real agent and a real uv, against an index of the tests' own."""

import itertools
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

from tests import environments
from tests.agent.pod import Pod
from tests.agent.supervisor.starting.dependencies.runs import run
from tests.package_index import UV, PackageIndex
from tests.uv_projects import NOTHING_OF_THE_MACHINES, Project

pytestmark = pytest.mark.slow

WORKSPACE = """
[tool.uv.workspace]
members = ["lib/*"]
[tool.uv.sources]
core = { workspace = true }
copied = { path = "other/copied" }
"""
SHOW = """
import importlib, importlib.util, sys
print(*(importlib.util.find_spec(name) and importlib.import_module(name).VERSION for name in sys.argv[1:]))
"""
_NUMBERS = itertools.count()


@pytest.fixture(scope="module")
def pod(tmp_path_factory):
    """Its image has a libtpu, as far as a folder's name can say so."""
    folder = tmp_path_factory.mktemp("pod")
    (folder / "image" / "libtpu-0.0.1.dist-info").mkdir(parents=True)
    with Pod(folder, **NOTHING_OF_THE_MACHINES, PYTHONPATH=str(folder / "image")) as shared:
        shared.search_path += f":{Path(UV).parent}"
        yield shared.start()


@pytest.fixture
def index(tmp_path):
    with PackageIndex(tmp_path / "index") as own:
        for name in ("first", "second", "third"):
            own.add(name, says=name)
        yield own


@pytest.fixture
def project(tmp_path, index):
    return Project(tmp_path / f"project{next(_NUMBERS)}", index)


def attempt(pod, project, *modules, requirements="uv.lock", **fields):
    return run(
        pod,
        ("python", "show.py", *modules),
        project.files() | {"show.py": SHOW},
        requirements=requirements,
        **fields,
    )


def shown(pod, project, *modules, **fields):
    """What the modules say, what was done with the environment, and which packages were installed."""
    result = attempt(pod, project, *modules, **fields)
    assert not result.report.fault, result
    [deed] = (line.split()[1] for line in result.err if "the environment" in line and "tpusystem" in line)
    added = [line[3:].partition("=")[0] for line in result.err if line[:3] in (" + ", " ~ ")]
    return " ".join(result.out), deed, added


def test_an_edit_installs_nothing_and_a_new_dependency_costs_only_itself(pod, project, index):
    project.declare("first", "core", more=WORKSPACE)
    project.add_package("lib/core", "one")
    project.uv("lock")
    assert shown(pod, project, "first", "core") == ("first one", "Building", ["core", "first"])

    project.add_package("lib/core", "two")
    project.write("lib/core/src/new.py", "VERSION = 'new'")
    assert shown(pod, project, "core", "new", env={"RATE": "1"}) == ("two new", "Reusing", [])
    assert shown(pod, project, "core", warm=True) == ("two", "Reusing", [])

    project.declare("first", "second", "core", more=WORKSPACE)
    project.uv("lock")
    assert shown(pod, project, "first", "second") == ("first second", "Updating", ["core", "second"])
    assert index.downloads == ["first", "second"]

    project.declare("second")
    project.uv("lock")
    assert shown(pod, project, "first", "second", "core") == ("None second None", "Updating", [])


def test_an_update_gives_what_a_new_pod_would(pod, project, index):
    def state():
        return shown(pod, project, "first", "copied", "copied_flavour", env=variables)[0]

    variables = {"FLAVOUR": "plain"}
    project.declare("first", "copied", more=WORKSPACE)
    project.add_package("other/copied", "one")
    project.uv("lock")
    assert state() == "first one plain"

    project.add_package("other/copied", "two")
    assert state() == "first two plain"
    variables = {"FLAVOUR": "sweet"}
    assert state() == "first two sweet"
    index.add("first", says="rebuilt")
    (project.folder / "uv.lock").unlink()
    project.uv("lock")
    assert state() == "rebuilt two sweet"
    run(
        pod,
        "rm $VIRTUAL_ENV/lib/*/site-packages/first.py",
        project.files(),
        requirements="uv.lock",
        env=variables,
    )
    assert state() == "rebuilt two sweet"


def test_an_update_keeps_no_bytecode_of_a_module_that_it_replaced(pod, project):
    """Unchecked bytecode stands in for a source whose size and second of change have stayed the same."""
    project.declare("copied", more=WORKSPACE)
    project.add_package("other/copied", "one")
    project.uv("lock")
    module = "$VIRTUAL_ENV/lib/*/site-packages/copied.py"
    compile_it = f"python -m compileall -f --invalidation-mode unchecked-hash {module}"
    assert not run(pod, compile_it, project.files(), requirements="uv.lock").report.fault

    project.add_package("other/copied", "two")

    assert shown(pod, project, "copied")[:2] == ("two", "Updating")


def test_a_stale_lock_is_an_error_that_spoils_no_environment(pod, project):
    project.declare("first")
    project.uv("lock")
    shown(pod, project)
    project.declare("first", "second")

    for requirements in ("pyproject.toml", "uv.lock"):
        message = attempt(pod, project, requirements=requirements).report.fault.message
        assert "needs to be updated" in message and "`uv lock`" in message

    project.uv("lock")
    assert shown(pod, project, "second") == ("second", "Updating", ["second"])


def test_extras_and_groups_choose_the_packages_of_a_project_with_no_lock(pod, project):
    more = '[project.optional-dependencies]\nfast = ["second"]\n[dependency-groups]\ndev = ["third"]'
    project.declare("first", more=more)

    def chosen(*options):
        return shown(pod, project, "second", "third", requirements="pyproject.toml", uv_options=options)[0]

    assert (chosen(), chosen("--extra=fast", "--no-dev")) == ("None third", "second None")
    fault = attempt(pod, project, requirements="pyproject.toml", uv_options=("--extra=slow",)).report.fault
    assert "`slow` is not defined" in fault.message


def test_a_pylock_and_a_script_with_inline_metadata(pod, project, index):
    project.declare("first")
    project.uv("export", "--format=pylock.toml", "--output-file=pylock.toml")
    assert shown(pod, project, "first", requirements="pylock.toml")[0] == "first"

    def script(package, code):
        head = "\n".join(
            f"# {line}" for line in [f'dependencies = ["{package}"]', *index.as_the_default().splitlines()]
        )
        project.write("tool.py", f"# /// script\n{head}\n# ///\n{code}".replace("\n", "\r\n"))
        return shown(pod, project, "second", "third", requirements="tool.py")[:2]

    assert script("second", "x = 1") == ("second None", "Building")
    assert script("second", "x = 2") == ("second None", "Reusing")
    assert script("third", "x = 2") == ("None third", "Updating")


def test_a_git_source_follows_its_branch_until_it_is_locked(pod, project, index, tmp_path):
    def commit(says):
        upstream.add_package("tracked", says)
        for words in (
            ["init"],
            ["add", "."],
            ["-c", "user.name=a", "-c", "user.email=a@a.invalid", "commit", "-m", says],
        ):
            environments.run("git", *words, cwd=upstream.folder / "tracked")

    upstream = Project(tmp_path / "upstream", index)
    commit("one")
    project.declare(
        "tracked", more=f'[tool.uv.sources]\ntracked = {{ git = "file://{upstream.folder}/tracked" }}'
    )
    assert shown(pod, project, "tracked", requirements="pyproject.toml")[0] == "one"
    commit("two")
    assert shown(pod, project, "tracked", requirements="pyproject.toml")[0] == "two"
    project.uv("lock")
    commit("three")
    assert shown(pod, project, "tracked", requirements="pyproject.toml")[0] == "two"


def test_a_private_index_opens_with_a_secret_that_the_next_run_does_not_inherit(pod, tmp_path):
    login = {"UV_INDEX_OWN_USERNAME": "reader", "UV_INDEX_OWN_PASSWORD": "open-sesame"}
    with PackageIndex(tmp_path / "private", login="reader:open-sesame") as private:
        private.add("hidden")
        project = Project(tmp_path / "closed", private)
        project.declare("hidden")
        project.uv("lock", **login)

        assert shown(pod, project, "hidden", secrets=login, owner="a")[0] == "1.0"
        assert "401" in attempt(pod, project, "hidden", owner="b").report.fault.message


def test_the_images_jax_is_kept_where_it_can_be_and_one_without_libtpu_is_refused(pod, project, index):
    own = version("jaxlib")
    for release in (own, "99.0"):
        index.add("jaxlib", release, says="from the index")
    index.add("libtpu", "99.0")
    project.declare("jaxlib")
    assert shown(pod, project, requirements="pyproject.toml")[2] == []

    project.uv("lock")
    refused = attempt(pod, project)
    assert not refused.out and f"replace the image's jaxlib {own} with 99.0" in refused.report.fault.message
    assert "uv add 'jax[tpu]" in refused.report.fault.message

    project.declare("jaxlib", "libtpu")
    project.uv("lock")
    assert shown(pod, project, "jaxlib")[0] == "from the index"


@pytest.mark.parametrize("has_pip", [True, False], ids=["with pip", "with no pip at all"])
def test_an_image_without_uv_fetches_it_once(tmp_path, project, index, has_pip):
    index.add_uv()
    project.declare("first")
    project.uv("lock")
    (tmp_path / "pod" / "bin").mkdir(parents=True)
    (tmp_path / "pod" / "bin" / "python").symlink_to(sys.executable)
    variables = {"PIP_INDEX_URL": index.url} if has_pip else {}
    hiding = "" if has_pip else "sys.modules['pip'] = sys.modules['ensurepip'] = None"

    with Pod(tmp_path / "pod", **NOTHING_OF_THE_MACHINES | variables) as pod:
        pod.search_path = f"{tmp_path}/pod/bin:/usr/bin:/bin"
        pod.start(before_main=hiding)
        assert shown(pod, project, "first")[0] == "first"
        inner = run(pod, "uv run python -c 'import first'", project.files(), requirements="pyproject.toml")

    assert not inner.report.fault and index.downloads.count("uv") == 1


def test_pips_editable_project_is_not_installed_again_for_an_edit_of_its_code(pod, project):
    project.write("r.txt", "--no-index\n-e ./lib/core")
    project.add_package("lib/core", "one")
    assert shown(pod, project, "core", requirements="r.txt")[:2] == ("one", "Building")
    project.add_package("lib/core", "two")
    assert shown(pod, project, "core", requirements="r.txt")[:2] == ("two", "Reusing")
    project.write("lib/core/src/inner/__init__.py", "")
    assert shown(pod, project, "core", requirements="r.txt")[:2] == ("two", "Building")


@pytest.mark.parametrize("requirements", ["pyproject.toml", "r.txt"])
def test_a_failed_build_is_reported_by_its_cause(pod, project, requirements):
    project.declare("core", more=WORKSPACE)
    project.write("r.txt", "--no-index\n./lib/core")
    project.add_package("lib/core", "one")
    project.write(
        "lib/core/backend.py",
        "def build_wheel(*_, **__): raise OSError('no CUDA here')\nbuild_editable = build_wheel",
    )

    assert "OSError: no CUDA here" in attempt(pod, project, requirements=requirements).report.fault.message


def test_what_was_fetched_with_a_secret_never_reaches_storage(pod, project, tmp_path):
    fields = {"runs_folder": str(tmp_path / "storage"), "owner": "keeps secrets"}
    project.declare("first")
    shown(
        pod,
        project,
        requirements="pyproject.toml",
        secrets={"UV_INDEX_OWN_PASSWORD": "open-sesame"},
        **fields,
    )
    project.declare("second")
    shown(pod, project, requirements="pyproject.toml", **fields)

    assert [path.name.partition("=")[0] for path in tmp_path.glob("storage/_cache-*/uv/*")] == ["second"]


def test_a_cache_of_the_users_own_brings_no_old_build_of_a_path_source(pod, project, tmp_path):
    project.declare("copied", more=WORKSPACE)
    for says in ("one", "two"):
        project.add_package("other/copied", says)
        # The second variable makes each a new build. With the setting, uv would never build it again.
        with (project.folder / "other/copied/pyproject.toml").open("a") as file:
            file.write('[tool.uv]\ncache-keys = [{ env = "UNSET" }]\n')
        variables = {"UV_CACHE_DIR": str(tmp_path / "cache"), "UV_HTTP_TIMEOUT": str(100 + ord(says[0]))}
        assert shown(pod, project, "copied", requirements="pyproject.toml", env=variables)[:2] == (
            says,
            "Building",
        )
