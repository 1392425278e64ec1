import subprocess
import tarfile
import threading
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO

import pytest

from tests.agent.supervisor.starting.dependencies.runs import GREET, outcome, project, run, wheel
from tests.client.upload.test_tree import write
from tests.wheels import write_wheel

pytestmark = pytest.mark.slow

TWO = wheel("one", "1.0", "wheels") | wheel("two", "2.0", "wheels")
VERSIONS = {"one": "1.0", "two": "2.0"}


def greeting(pod, files, **fields):
    return outcome(run(pod, GREET, files, requirements="r.txt", **fields))


@cache
def sdist(says):
    packed = BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz") as tar:
        for name, text in project("greeting-1.0", says).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(text)
            tar.addfile(entry, BytesIO(text.encode()))
    return packed.getvalue()


CHANGES = {
    "a rebuilt wheel": lambda says: {"r.txt": "--find-links wheels\ngreeting"} | wheel(says, folder="wheels"),
    "includes as people save them": lambda says: {
        "r.txt": "-rdeps/base.lock",
        "deps/base.lock": '-f wheels\r\ngreeting\r\n--constraint="my pins"\r\n'.encode("utf-16"),
        "deps/my pins": f"greeting=={VERSIONS[says]}",
        **TWO,
    },
    "a rebuilt sdist": lambda says: {"r.txt": "-f s\ngreeting", "s/greeting-1.0.tar.gz": sdist(repr(says))},
    "an editable project": lambda says: {"r.txt": "-e ./p", "p/v": says} | project("p", "open('v').read()"),
    "beyond a project": lambda says: {"r.txt": "./p", "v": says} | project("p", "open('../v').read()"),
}

USUAL_CHANGES = ("a rebuilt wheel", "an editable project")


@pytest.mark.parametrize(
    "change", [pytest.param(one, marks=() if one in USUAL_CHANGES else pytest.mark.long) for one in CHANGES]
)
def test_a_change_to_what_pip_reads_is_installed_and_another_edit_is_not(pod, change):
    files = CHANGES[change]

    assert greeting(pod, files("one")) == ("one", False)
    assert greeting(pod, files("one") | {"train.py": "edited"}) == ("one", True)
    assert greeting(pod, files("two")) == ("two", False)


def test_a_build_that_starts_another_program_depends_on_all_files(pod):
    files = {"r.txt": "./p"} | project("p", "subprocess.getoutput('cat ../v')")

    assert [greeting(pod, files | {"v": says}) for says in VERSIONS] == [("one", False), ("two", False)]


def test_wheels_depend_on_the_variables_that_pip_is_given_and_on_no_others(pod):
    files = {"r.txt": "-f wheels\ngreeting==${REV}", "pins": "greeting<2", **TWO}

    assert greeting(pod, files, env={"REV": "1.0"}) == ("one", False)
    assert greeting(pod, files, env={"REV": "2.0"}) == ("two", False)
    assert greeting(pod, files, env={"REV": "1.0", "SEED": "7"}, secrets={"KEY": "a secret"}) == ("one", True)
    assert run(
        pod, GREET, files, requirements="r.txt", env={"REV": "2.0", "PIP_CONSTRAINT": "pins"}
    ).exit_code


def test_a_build_from_source_depends_on_every_variable(pod):
    files = {"r.txt": "-f s\ngreeting", "s/greeting-1.0.tar.gz": sdist("os.environ['FLAVOUR']")}

    seen = [greeting(pod, files, env={"FLAVOUR": says}) for says in ("one", "one", "two")]

    assert seen == [("one", False), ("one", True), ("two", False)]


def test_wheels_on_a_volume_count_also_when_their_folder_is_new(pod, tmp_path):
    files = {"r.txt": f"-f wheels\n-f {tmp_path / 'volume'}\ngreeting"} | wheel("sent", folder="wheels")
    assert greeting(pod, files) == ("sent", False)

    (tmp_path / "volume").mkdir()
    write_wheel(tmp_path / "volume", version="3.0")

    assert [greeting(pod, files), greeting(pod, files)] == [("3.0", False), ("3.0", True)]


def test_a_branch_is_installed_again_once_it_has_moved(pod, tmp_path):
    def commit(says):
        write(tmp_path, project(".", repr(says)))
        git = ["git", "-C", tmp_path, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for command in ("init -q -b main", "add .", "commit -qm change"):
            subprocess.run([*git, *command.split()], check=True)

    files = {"r.txt": f"greeting @ git+file://localhost{tmp_path}@main"}
    commit("one")
    assert [greeting(pod, files), greeting(pod, files)] == [("one", False), ("one", True)]

    commit("two")

    assert greeting(pod, files) == ("two", False)


def test_what_a_run_installs_or_edits_is_gone_for_the_next(pod):
    files = {"r.txt": "-f wheels\ngreeting<2", **TWO}
    edit = "echo 'VERSION = 0' >> $(python -c 'import greeting; print(greeting.__file__)')"

    run(pod, edit, files, requirements="r.txt")

    assert greeting(pod, files) == ("one", False)


class Downloads(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.send_response(200)
        self.send_header("ETag", f'"{hash(self.server.content)}"')
        self.send_header("Cache-Control", f"max-age={self.server.max_age}")
        self.send_header("Content-Length", str(len(self.server.content)))
        self.end_headers()

    def do_GET(self):
        self.server.downloads += 1
        self.do_HEAD()
        self.wfile.write(self.server.content)

    def log_message(self, *_):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Downloads) as serving:
        serving.downloads, serving.max_age = 0, 0
        [(name, serving.content)] = wheel("one").items()
        host = f"127.0.0.1:{serving.server_port}"
        serving.requirements = f"--trusted-host {host}\nhttp://{host}/{name}\n"
        threading.Thread(target=serving.serve_forever, args=(0.02,), daemon=True).start()
        yield serving
        serving.shutdown()


def test_a_rebuild_downloads_nothing_again_but_another_persons_build_does(pod, server):
    server.max_age = 3600
    edited = {"r.txt": f"{server.requirements}# edited"}

    assert greeting(pod, {"r.txt": server.requirements}) == greeting(pod, edited) == ("one", False)
    assert server.downloads == 1
    assert greeting(pod, edited, owner="another") == ("one", False)
    assert server.downloads == 2


def test_an_address_is_installed_again_once_it_has_new_content(pod, server):
    files = {"r.txt": server.requirements}
    assert [greeting(pod, files), greeting(pod, files)] == [("one", False), ("one", True)]

    [server.content] = wheel("two").values()

    assert greeting(pod, files) == ("two", False)


def test_with_a_pip_that_cannot_be_asked_everything_counts(pod, tmp_path):
    write(tmp_path, {"sitecustomize.py": "import sys; sys.modules['tpusystem_agent'] = None"})
    files, env = {"r.txt": "-f wheels\ngreeting", **TWO}, {"PYTHONPATH": str(tmp_path)}

    first = run(pod, "true", files, requirements="r.txt", env=env)

    assert any("could not list" in line for line in first.err)
    assert greeting(pod, files, env=env) == ("two", True)
    assert greeting(pod, files | {"train.py": ""}, env=env) == ("two", False)
