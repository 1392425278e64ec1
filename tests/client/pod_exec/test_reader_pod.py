import base64
import sys

from tests.environments import run
from tpusystem.client.pod_exec import reader_pod


def test_the_code_that_a_reader_gets_is_all_that_it_imports(tmp_path):
    (archive := tmp_path / "code.zip").write_bytes(base64.b64decode(reader_pod._zipped_code()))
    program = (
        "import sys; sys.path[0:0] = sys.argv[1:]; import tpusystem.remote.main as it; print(it.__file__)"
    )

    done = run(sys.executable, "-I", "-S", "-c", program, archive)

    assert done.stdout.startswith(str(archive))
