"""Real Jupyter, and a terminal, on two hosts."""

import base64
import re

import nbclient
import nbformat
import pytest
from jupyter_client.manager import start_new_kernel

from tests.cluster.tenant import until
from tests.environments import ROOT
from tests.terminals import Terminal
from tests.wheels import write_wheel


@pytest.fixture(scope="module")
def tenant(module_tenant, tmp_path_factory):
    """With the kernel installed, and Jupyter's own files kept out of the home folder."""
    tenant, prefix = module_tenant, tmp_path_factory.mktemp("jupyter")
    tenant.add_pool("v5e:2x4")
    tenant.system("demo")
    tenant.tpu("kernel", "install", "demo", f"--prefix={prefix}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("JUPYTER_PATH", str(prefix / "share" / "jupyter"))
        for name in ("JUPYTER_RUNTIME_DIR", "IPYTHONDIR"):
            patch.setenv(name, str(prefix / name))
        yield tenant


def execute(notebook, folder, **options):
    """Returns the outputs of each code cell."""
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": folder}}, **options).execute()
    return [cell.outputs for cell in notebook.cells if cell.cell_type == "code"]


def printed(outputs):
    return "".join(output["text"] for output in outputs if "text" in output)


def shown(outputs, kind="text/plain"):
    return [output["data"][kind] for output in outputs if kind in output.get("data", {})]


class Kernel:
    def __init__(self, folder, patience):
        self.manager, self.client = start_new_kernel(patience, "tpu-demo", cwd=folder)
        self._patience = patience

    def run(self, code, on_output=lambda _: None):
        outputs = []

        def note(message):
            if message["msg_type"] not in ("status", "execute_input"):
                outputs.append(message["content"])
                on_output(message["content"])

        self.client.execute_interactive(code, output_hook=note, timeout=self._patience, stop_on_error=False)
        return outputs

    def ask(self, question, *arguments):
        return getattr(self.client, question)(*arguments, reply=True, timeout=self._patience)["content"]

    def close(self):
        self.client.stop_channels()
        self.manager.shutdown_kernel()


def test_the_example_shards_a_model_trains_and_plots(tenant, tmp_path):
    notebook = nbformat.read(ROOT / "examples/notebook/train.ipynb", 4)

    mesh, model, first, second, plot = execute(notebook, tmp_path, timeout=tenant.patience)

    assert re.fullmatch(r"TPURun demo-\w+ is on demo: 2 hosts, 8 simulated devices\.", shown(mesh)[0])
    assert shown(mesh)[-1] == "'2 hosts, 8 devices'"
    assert sorted(printed(model).splitlines()) == [
        "This host has hidden units 0 to 127",
        "[process 1] This host has hidden units 128 to 255",
    ]
    early, late = (re.fullmatch(r"step (\d+): loss (\S+)\n", printed(one)) for one in (first, second))
    assert (early[1], late[1]) == ("20", "100") and float(late[2]) < float(early[2]) / 2
    assert [base64.b64decode(one)[:4] for one in shown(plot, "image/png")] == [b"\x89PNG"]
    assert shown(plot) == ["<Figure size 600x300 with 1 Axes>"]
    assert tenant.finished(shown(mesh)[0].split()[1])["reason"] == "SessionEnded"


@pytest.fixture(scope="class")
def kernel(tenant, tmp_path_factory):
    folder = tmp_path_factory.mktemp("notebook")
    write_wheel(folder)
    started = Kernel(folder, tenant.patience)
    yield started
    started.close()


class TestTheKernel:
    def test_it_takes_no_chips_before_a_cell_and_then_says_what_it_waits_for(self, kernel, tenant):
        holder = tenant.run("demo", command=["sleep", "3600"])
        tenant.wait(holder, lambda status: status.get("phase") == "Running", "tpur")
        assert kernel.ask("complete", "imp")["matches"] == []
        assert [
            run["metadata"]["name"] for run in tenant.list("tpur") if "completionTime" not in run["status"]
        ] == [holder]

        def free(output):
            if f"TPURun {holder} holds it now" in str(shown([output])):
                tenant.edit(holder, "tpur", cancel=True)

        assert shown(kernel.run("6 * 7", free))[-1] == "42"

    def test_html_errors_and_a_hidden_result(self, kernel):
        html = kernel.run("class Bold:\n    def _repr_html_(self): return '<b>x</b>'\nBold()")
        [error] = kernel.run("x = 1\nx.nothing")

        assert shown(html, "text/html") == ["<b>x</b>"]
        assert (error["ename"], kernel.run("x;")) == ("AttributeError", [])
        assert "All 2 processes raised AttributeError" in error["traceback"][0]

    def test_completion_and_inspection_know_the_hosts_variables(self, kernel):
        kernel.run("import jax\ndef only_there(size):\n    'Made on the slice.'")

        completed = kernel.ask("complete", "y = jax.process_co")

        assert (completed["matches"], completed["cursor_start"]) == (["process_count"], 8)
        assert "Made on the slice." in kernel.ask("inspect", "only_there(")["data"]["text/plain"]
        assert "only_there(size)" in printed(kernel.run("only_there?"))

    def test_shell_commands_and_pip_run_on_every_host(self, kernel):
        ranks = printed(kernel.run("word = 'rank'\n!echo {word} {jax.process_index()}"))
        kernel.run("%pip install --quiet --no-index greeting-1.0-py3-none-any.whl")

        assert sorted(ranks.splitlines()) == ["[process 1] rank 1", "rank 0"]
        assert shown(kernel.run("import greeting\ngreeting.VERSION")) == ["'1.0'"]
        assert "A session has no %conda" in kernel.run("%conda install x")[0]["evalue"]

    def test_an_interrupt_keeps_the_variables(self, kernel):
        def interrupt(output):
            if "text" in output:
                kernel.manager.interrupt_kernel()

        outputs = kernel.run("import time\nprint('asleep', end='', flush=True)\ntime.sleep(3600)", interrupt)

        assert outputs[-1]["ename"] == "KeyboardInterrupt"
        assert shown(kernel.run("word")) == ["'rank'"]

    def test_a_restart_loses_the_variables_and_keeps_what_pip_installed(self, kernel, tenant):
        kernel.manager.restart_kernel()
        kernel.client.wait_for_ready(tenant.patience)

        outputs = kernel.run("import greeting\n'word' in globals(), greeting.VERSION")

        assert shown(outputs)[-1] == "(False, '1.0')"


def test_a_local_notebook_has_tpu_cells(tenant, tmp_path, monkeypatch):
    monkeypatch.setenv("KUBECONFIG", str(tenant.sandbox.kubeconfig))
    cells = [
        "%load_ext tpusystem\nsize = 3",
        f"%%tpu demo -n {tenant.namespace} --push size --pull total\n"
        "import jax\ntotal = size * jax.device_count()",
        "%%tpu\ntotal + 1",
        "%%tpu\n1 / 0",
        "%%tpu --pull settings\nimport argparse\nsettings = argparse.Namespace(a=1)",
        "%%tpu --allow-pickle --pull settings\npass",
        "%tpu close\ntotal, 'jax' in globals(), settings",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))

    *_, there, [error], [refusal], _, here = execute(
        notebook, tmp_path, kernel_name="python3", allow_errors=True, timeout=tenant.patience
    )

    assert (shown(there), shown(here)) == (["25"], ["(24, False, Namespace(a=1))"])
    assert error["traceback"][0] == "All 2 processes raised ZeroDivisionError: division by zero"
    assert "%%tpu --allow-pickle" in refusal["traceback"][0]
    tenant.ready("demo")


def test_python_in_a_terminal_and_from_a_pipe(tenant, tmp_path):
    with Terminal(tenant, "python", "demo", cwd=tmp_path) as terminal:
        for number, line in enumerate(["import jax", "def hosts():", "  return jax.process_cou\t()", ""], 1):
            until(lambda number=number: len(re.findall(r">>> |\.\.\. ", terminal.read())) >= number)
            terminal.type(f"{line}\n")
        terminal.expect(">>> ", 3)
        terminal.type("hosts() * 1111\n")
        terminal.expect("2222\r\n>>> ")
        terminal.type("\x04")
        assert terminal.exit_code() == 0

    piped = tenant.tpu("python", "demo", input="print('before')\n1 / 0\n", cwd=tmp_path, check=False)

    assert (piped.returncode, piped.stdout) == (1, "before\n")
    assert "All 2 processes raised ZeroDivisionError: division by zero\nTraceback" in piped.stderr
