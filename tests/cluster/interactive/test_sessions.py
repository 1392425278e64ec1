"""`client.session`, on two hosts with real JAX."""

import json
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import ml_dtypes
import numpy
import pytest

import tpusystem
from tests.cluster.replicas import kill_leader
from tests.cluster.tenant import until, workers
from tpusystem.client.errors import Forbidden, RunFailed
from tpusystem.client.pod_exec.channel import Channel
from tpusystem.client.pod_exec.target import Target
from tpusystem.client.session.connection import HubConnection
from tpusystem.client.session.errors import RemoteError, SessionError, StateLost, StateLostWarning
from tpusystem.client.session.listener import Listener

PREAMBLE = """
import os, time
import jax, jax.numpy as jnp, numpy as np

mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, -1)), ("a", "b"))

def sharded(array, *axes):
    sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes))
    return jax.make_array_from_callback(array.shape, sharding, lambda index: array[index])

step = jax.jit(lambda x: x.mean() + jnp.ones_like(x) + 0 * x, donate_argnums=0)
x = sharded(np.zeros((8, 8), np.float32), "a", "b")
"""


class Heard(Listener):
    def __init__(self):
        super().__init__()
        self.text, self.on_output = "", lambda _: None

    def output(self, text, is_error):
        self.text += text
        self.on_output(text)


@dataclass
class Point:
    x: int


@pytest.fixture(scope="module")
def tenant(module_tenant):
    module_tenant.add_pool("v5e:2x4")
    module_tenant.system("demo")
    return module_tenant


@pytest.fixture(scope="module")
def client(tenant):
    with tpusystem.connect(tenant.namespace, kubeconfig=tenant.sandbox.kubeconfig) as connected:
        yield connected


def node_of(tenant, process):
    return next(one["node"] for one in workers(tenant.status("demo")) if one["processIndex"] == process)


@pytest.fixture(scope="class")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("code")
    (folder / "model.py").write_text("def width():\n    return 1\n")
    return folder


@pytest.fixture(scope="class")
def shared(client, tenant, folder):
    with client.session("demo", directory=folder, timeout=tenant.patience) as session:
        yield session


@pytest.fixture
def session(shared):
    shared.listener = Heard()
    shared.execute(PREAMBLE)
    return shared


class TestOneSession:
    """These share a session, and so also show that it outlives each of them."""

    def test_output_is_process_0s_and_whatever_differs(self, session):
        session.execute("""
            print("the same")
            print("I am", jax.process_index(), flush=True)
            os.system("echo from a child")
            float(step(x).sum())
        """)

        # The other host's line may come before process 0 has finished.
        before, other, after = session.listener.text.partition("[process 1] I am 1\n")
        assert other and before + after == "the same\nI am 0\nfrom a child\n"

    def test_output_comes_while_the_cell_runs(self, session, client):
        session.listener.on_output = lambda _: client.exec("demo", ["touch", "/tmp/heard"], workers="all")

        session.execute("print('waiting')\nwhile not os.path.exists('/tmp/heard'): time.sleep(0.05)")

        assert session.listener.text == "waiting\n"

    @pytest.mark.parametrize("axes", [("a", "b"), (None, "a"), (("b", "a"),), ()])
    def test_a_sharded_array_comes_back_whole(self, session, axes):
        expected = numpy.arange(1 << 21).reshape(1024, -1).astype(ml_dtypes.bfloat16)

        values = session.evaluate(
            f"{{'w': sharded(np.arange(1 << 21).reshape(1024, -1).astype(jnp.bfloat16), *{axes})}}"
        )

        assert [type(value["w"]) for value in values] == [numpy.ndarray] * 2
        assert values[1]["w"].tobytes() == expected.tobytes()

    def test_a_result_past_the_limit_is_refused_before_it_is_read(self, session):
        with pytest.raises(SessionError, match=r"The result takes 2,048.0 MiB, and the limit is 1,024.0 MiB"):
            session.evaluate("np.zeros(1 << 30, np.uint8)")

    def test_call_takes_closures_and_classes_and_says_what_it_cannot_send(self, session):
        factor, lock = 3, threading.Lock()

        assert session.call(lambda point, plus: point.x * factor + plus, Point(2), plus=1) == 7
        with pytest.raises(SessionError, match=r"cannot be pickled: .*lock"):
            session.call(lambda: lock)

    def test_an_object_comes_back_only_to_a_caller_who_allows_pickles(self, session, monkeypatch):
        with pytest.raises(RemoteError, match=r"result\[0\] is .*Point, and only data .* allow_pickle=True"):
            session.call(lambda: [Point(7)])

        monkeypatch.setattr(session, "allow_pickle", True)
        assert session.call(lambda: [Point(7)]) == [Point(7)]

    def test_errors_come_once_for_the_hosts_that_raised_them_alike(self, session, tenant):
        with pytest.raises(RemoteError) as alike:
            session.execute("def fail():\n    raise ValueError('no')\nfail()")
        with pytest.raises(RemoteError) as unlike:
            session.execute("[{}, []][jax.process_index()][0]")
        with pytest.raises(RemoteError, match="SystemExit"):
            session.execute("raise SystemExit(1)")

        assert str(alike.value).startswith("All 2 processes raised ValueError: no\nTraceback")
        assert str(alike.value).count("raise ValueError('no')") == 1
        assert "tpusystem_agent" not in str(alike.value)
        assert [(one.processes, one.name) for one in unlike.value.raised] == [
            ((0,), "KeyError"),
            ((1,), "IndexError"),
        ]
        assert f"Process 1 (node {node_of(tenant, 1)}) raised IndexError" in str(unlike.value)
        assert session.evaluate("float(x.sum())") == [0, 0]

    @pytest.mark.parametrize("waits_every", [1, 10])
    def test_an_interrupt_stops_all_hosts_at_one_step_and_keeps_its_result(self, session, waits_every):
        session.listener.on_output = lambda _: session.interrupt()

        with pytest.raises(KeyboardInterrupt):
            session.execute(f"""
                steps = 0
                while True:
                    x = step(x)
                    steps += 1
                    if steps % {waits_every} == 0:
                        x.block_until_ready()
                    if steps == 20:
                        print("under way")
            """)

        first, second = session.evaluate("steps, float(x.mean())")
        assert first == second and first[0] == first[1] >= 20

    def test_an_interrupt_ends_a_sleep(self, session):
        session.listener.on_output = lambda _: session.interrupt()

        with pytest.raises(KeyboardInterrupt, match=r"time\.sleep"):
            session.execute("print('asleep'); time.sleep(3600)")

    def test_sync_reloads_a_module_and_the_names_that_came_from_it(self, session, folder):
        session.execute(
            "import model\nfrom model import width\ntraced = jax.jit(lambda: model.width())\ntraced()"
            "\nheld = jax.jit(width)"
        )
        (folder / "model.py").write_text("def width():\n    return 2\n")
        (folder / "data.txt").write_text("new")

        assert session.sync() == ["data.txt", "model.py"]
        assert session.evaluate("width(), int(traced()), open('data.txt').read()") == [(2, 2, "new")] * 2
        assert "Reloaded model.\n" in session.listener.text
        assert session.listener.text.count("These still hold old code: held.") == 1
        (folder / "data.txt").unlink()
        assert (session.sync(), session.sync()) == (["data.txt"], [])
        assert session.evaluate("os.path.exists('data.txt')") == [False, False]

    def test_a_cell_survives_cut_connections_with_all_of_its_output(self, session, monkeypatch):
        channels, receive = set(), Channel.receive
        monkeypatch.setattr(Channel, "receive", lambda channel: channels.add(channel) or receive(channel))

        def cut(text):
            for channel in list(channels) if "00\n" in text else ():
                channel.close()

        # The read that is under way began before the patch.
        session.execute("pass")
        session.listener.on_output = cut
        session.execute("for number in range(300): print(number); time.sleep(0.01)")

        assert session.listener.text.split() == list(map(str, range(300)))
        # The cell's end may have arrived before the cut, but this cannot have.
        assert session.evaluate("number") == [299, 299]
        assert len(channels) > 1

    def test_it_outlives_the_operator(self, session, tenant):
        kill_leader(tenant.sandbox)
        # The answer shows that the new operator has taken the system over.
        assert "Main thread" in tenant.tpu("stacks", "demo").stdout

        assert session.evaluate("float(step(x).mean())") == [1, 1]

    def test_status_names_its_owner_and_no_other_client_drives_it(self, session, tenant):
        owner = json.loads(tenant.kubectl("auth", "whoami", "-o", "json").stdout)["status"]["userInfo"]
        stranger = HubConnection(session.run.latest_target(), "another key", lambda: None)

        assert "only from the client that opened the session" in str(until(lambda: stranger.error))
        for name in ("demo", session.run.name):
            assert owner["username"] in tenant.tpu("status", name).stdout
        assert session.evaluate("float(x.sum())") == [0, 0]

    def test_a_second_session_is_told_who_holds_the_system(self, session, client):
        messages = []
        second = client.session("demo", wait=False, progress=messages.append)

        with ThreadPoolExecutor(1) as thread, second:
            opening = thread.submit(second.open)
            until(
                lambda: any(f"{session.run.name} (a session of" in one for one in messages), lambda: messages
            )
            queued = second.run
            second.interrupt()
            assert isinstance(opening.exception(), KeyboardInterrupt)

        assert queued.wait(check=False).phase == "Cancelled"

    def test_a_host_that_leaves_the_others_in_a_collective_is_named(self, session, tenant):
        node = node_of(tenant, 1)

        with pytest.raises(StateLost) as lost:
            session.execute("assert jax.process_index() == 0\nfloat(step(x).mean())")

        assert str(lost.value).startswith(
            f"Process 1 (node {node}) raised AssertionError, and left process 0 (node"
        )
        assert session.evaluate("'x' in globals()") == [False, False]
        assert session.evaluate("__import__('model').__file__.endswith('model.py')") == [True, True]

    def test_a_crash_is_told_with_its_last_words_and_the_next_cell_works(self, session):
        with pytest.raises(StateLost, match=r"(?s)SIGABRT\. All variables are gone.*last words"):
            session.execute("""
                if jax.process_index() == 1:
                    print("last words", flush=True)
                    os.abort()
                time.sleep(3600)
            """)

        assert session.evaluate("'x' in globals()") == [False, False]

    def test_a_host_that_is_lost_between_cells_is_told_before_the_next(self, session, tenant):
        tenant.kubectl("delete", "pod", workers(tenant.status("demo"))[1]["pod"], "--wait=false")
        # The session has a watch of its own, which may be behind what the API server would tell us.
        until(lambda: not session._keeper.live)

        with pytest.warns(StateLostWarning, match="All variables from earlier cells are gone"):
            assert session.evaluate("'x' in globals()") == [False, False]


def test_an_idle_session_frees_the_system_but_a_long_cell_is_not_idle(client, tenant):
    with client.session("demo", idle_seconds=2) as session:
        session.execute("import time; time.sleep(3); kept = 1")
        first = session.run.name
        status = tenant.finished(first)

        with pytest.warns(StateLostWarning, match="it had been idle for 2 s"):
            assert session.evaluate("'kept' in globals()") == [False, False]
        assert (status["phase"], status["reason"], status["attempt"]) == ("Succeeded", "SessionEnded", 1)
        assert session.run.name != first


def test_short_timeouts_do_not_count_the_clients_way_to_a_new_session(client, monkeypatch):
    open_channel = Target.open
    monkeypatch.setattr(
        Target, "open", lambda *args, **fields: time.sleep(5) or open_channel(*args, **fields)
    )

    with client.session("demo", idle_seconds=2, reconnect_seconds=2) as session:
        assert session.evaluate("6 * 7") == [42, 42]


def test_a_session_whose_client_has_died_ends_in_the_middle_of_a_cell(tenant):
    program = f"""
import tpusystem
session = tpusystem.connect({tenant.namespace!r}).session("demo", reconnect_seconds=2)
session.execute(f"import time; print({{session.run.name!r}}); time.sleep(3600)")
"""
    command, variables = [sys.executable, "-c", program], tenant.sandbox.environment()
    with subprocess.Popen(command, env=variables, stdout=subprocess.PIPE, text=True) as process:
        run = process.stdout.readline().strip()
        os.kill(process.pid, signal.SIGKILL)

    assert tenant.finished(run)["message"] == "The session ended, because its client had been away for 2 s."
    tenant.ready("demo")


def test_a_session_that_cannot_start_says_why(client, tenant, tmp_path):
    viewer = tpusystem.connect(kubeconfig=tenant.kubeconfig_for(tmp_path, "edit"))

    with viewer, pytest.raises(Forbidden, match="pods/exec"):
        viewer.session("demo")
    with pytest.raises(RunFailed, match=r"(?s)The session could not start.*no disk"):
        client.session("demo", setup=["sh", "-c", "echo no disk; exit 1"])
