"""Code in ConfigMaps, with a second client stepping in between the requests of the first."""

import base64
import itertools
import json
import random
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest

import tpusystem
from tests.cluster.client.stepping import stepped_client
from tests.cluster.tenant import PATIENCE, until
from tpusystem.client.errors import Conflict
from tpusystem.client.kube.kinds import CONFIG_MAPS, RUNS
from tpusystem.client.kube.ownership import owned_by, owner_uids
from tpusystem.client.runs.destination import Destination
from tpusystem.client.upload import chunk_holder
from tpusystem.client.upload.chunk_holder import BATCH_OF, HOLDER_OF
from tpusystem.client.upload.chunks import RESERVATION_SECONDS, UPLOAD_SECONDS, ChunkStore
from tpusystem.client.upload.packing import CodeTree
from tpusystem.model import labels
from tpusystem.model.archive import CHUNK_KEY, File, pack

DOWN = {"accelerator": "v5e", "topology": "2x2", "state": "Shutdown"}
COMMAND = {"command": ["cat", "note"]}
CODE = [File("note", b"sent along\n")]
TO_THE_END = 1000


@pytest.fixture
def connect(tenant):
    return partial(stepped_client, tenant)


@pytest.fixture
def client(connect):
    return connect()


@contextmanager
def tree_of(code):
    with TemporaryDirectory() as folder:
        for file in code:
            Path(folder, file.path).write_bytes(file.content)
        yield CodeTree(Path(folder), {file.path: Path(folder, file.path).stat() for file in code})


def start(client, system, fields, code):
    with tree_of(code) as tree:
        return client.runs.start(Destination([system]), fields, tree)


def chunks_of(client, system):
    return ChunkStore(client.server, client.namespace, system)


def stored(client, system):
    selector = f"{labels.CHUNK_OF}={system}"
    found = client.server.items(CONFIG_MAPS.path(client.namespace), labelSelector=selector)
    return {chunk["metadata"]["name"]: chunk for chunk in found}


def names(system, code):
    return {labels.chunk_name(system, digest) for digest in pack(code).chunks}


def our_config_maps(tenant):
    return [found for found in tenant.list("cm") if "tpusystem.dev/" in str(found["metadata"].get("labels"))]


def when_old():
    return time.time() + UPLOAD_SECONDS + 1


def collect_garbage(client, owner):
    """Deletes the system `owner`, and returns once the collector has dealt with all that it owned."""
    client.systems.delete(owner["metadata"]["name"])
    path = CONFIG_MAPS.path(client.namespace)
    until(lambda: not any(owner["metadata"]["uid"] in owner_uids(one) for one in client.server.items(path)))


class Pause:
    """Holds a client before its request of a given number."""

    def __init__(self, number):
        self.requests = itertools.count()
        self.number = number
        self.reached, self.go_on = threading.Event(), threading.Event()
        self.held = False

    def __call__(self, method, url):
        if next(self.requests) >= self.number:
            self.held = True
            self.reached.set()
            assert self.go_on.wait(PATIENCE)

    def start(self, threads, action, *args):
        """Returns when the action is held, or has ended without as many requests."""
        future = threads.submit(action, *args)
        future.add_done_callback(lambda _: self.reached.set())
        assert self.reached.wait(PATIENCE)
        return future


def test_no_order_of_a_sweep_and_a_submit_takes_a_chunk_from_the_run(connect, client):
    steps = {}
    sweeper, submitter = (connect(lambda *request, who=who: steps[who](*request)) for who in (0, 1))

    def interleave(sweep_steps, submit_steps):
        """The sweep starts, the submit starts, the sweep ends, the submit ends."""
        name = f"s{sweep_steps}-{submit_steps}"
        system = client.systems.create(name, DOWN)
        chunks_of(client, name).upload(pack(CODE), system)
        sweep, submit = steps[0], steps[1] = Pause(sweep_steps), Pause(submit_steps)
        with ThreadPoolExecutor() as threads:
            try:
                sweeping = sweep.start(threads, chunks_of(sweeper, name).collect_garbage, when_old())
                submitting = submit.start(threads, start, submitter, system, COMMAND, CODE)
                sweep.go_on.set()
                sweeping.result()
                # An agent may ask for the chunks as soon as the run exists.
                started = bool(client.runs.of_system(name))
                assert not started or stored(client, name).keys() == names(name, CODE), name
            finally:
                sweep.go_on.set()
                steps[1] = checking_at_creation(name)
                submit.go_on.set()
            run = submitting.result()
        assert stored(client, name).keys() == names(name, CODE), name
        client.server.delete(RUNS.path(client.namespace, run.name))
        client.systems.delete(name)
        return sweep.held, started

    def checking_at_creation(name):
        def check(method, url):
            assert not client.runs.of_system(name) or stored(client, name).keys() == names(name, CODE), name

        return check

    for sweep_steps in itertools.count():
        for submit_steps in itertools.count():
            held, started = interleave(sweep_steps, submit_steps)
            if started:
                break
        interleave(sweep_steps, TO_THE_END)
        if not held:
            break


def finished(client, system, code):
    run = start(client, system, {**COMMAND, "cancel": True}, code)
    run.wait(PATIENCE, check=False)
    return run


def test_chunks_stay_while_they_are_young_or_their_run_exists(tenant, client):
    system = client.systems.create("demo", DOWN)
    gone, *versions = ([File("note", b"%d" % number)] for number in range(6))
    deleted, oldest, *_ = (finished(client, system, code) for code in (gone, *versions))
    tenant.kubectl("delete", "tpur", deleted.name)
    kept = {name for code in versions for name in names("demo", code)}

    chunks_of(client, "demo").collect_garbage(time.time())
    assert stored(client, "demo").keys() == kept | names("demo", gone)
    chunks_of(client, "demo").collect_garbage(when_old())
    assert stored(client, "demo").keys() == kept
    [again] = client.rerun(oldest)
    assert again.resource["spec"]["archive"] == pack(versions[0]).name


def test_new_code_is_refused_while_the_runs_hold_too_much(tenant, client, monkeypatch):
    monkeypatch.setattr("tpusystem.client.upload.chunks.MOST_STORED_BYTES", 10)
    system, edited = client.systems.create("demo", DOWN), [File("note", b"edited")]
    runs = [start(client, system, COMMAND, CODE).name for _ in range(2)]

    with pytest.raises(Conflict, match="kubectl delete tpurun"):
        start(client, system, COMMAND, edited)
    assert stored(client, "demo").keys() == names("demo", CODE)
    tenant.kubectl("delete", "tpur", *runs)
    start(client, system, COMMAND, edited)
    assert stored(client, "demo").keys() == names("demo", edited)


def test_the_reservation_of_a_client_that_died_expires(tenant, client):
    system, chunks = client.systems.create("demo", DOWN), chunks_of(client, "demo")

    with chunks.reserved(pack(CODE), system):
        chunks.collect_garbage(when_old())
        assert stored(client, "demo").keys() == names("demo", CODE)
        chunks.collect_garbage(time.time() + RESERVATION_SECONDS + 1)
        assert [found.get("data") for found in our_config_maps(tenant)] == [None]


def test_queued_runs_keep_their_code_when_their_system_is_made_again(tenant, client):
    run = start(client, system := client.systems.create("demo", DOWN), COMMAND, CODE)

    collect_garbage(client, system)
    tenant.system("demo", topology="2x2", nodePools=[tenant.add_pool("v5e:2x2")])

    assert [line.text for line in run.output()] == ["sent along"]
    client.systems.delete("demo")
    tenant.kubectl("delete", "tpur", run.name)
    until(lambda: not our_config_maps(tenant))


def test_code_that_goes_with_its_system_during_a_submit_is_sent_again(connect, client):
    system = client.systems.create("demo", DOWN)

    def before_request(method, url):
        if method == "POST" and RUNS.plural in url:
            client.systems.delete("demo")
            until(lambda: not stored(client, "demo"))

    start(connect(before_request), system, COMMAND, CODE)

    collect_garbage(client, system)
    assert stored(client, "demo").keys() == names("demo", CODE)


def test_the_oldest_of_any_number_of_finished_runs_holds_its_code_alone(tenant, client, monkeypatch):
    monkeypatch.setattr(chunk_holder, "MOST_OWNERS", 2)
    system = client.systems.create("demo", DOWN)
    oldest, *later = (finished(client, system, [File("note", b"%d" % number)]) for number in range(6))
    assert len(tenant.list("cm", "-l", BATCH_OF)) == 2

    tenant.kubectl("delete", "tpur", *(run.name for run in later))
    collect_garbage(client, system)
    until(lambda: [len(owner_uids(holder)) for holder in tenant.list("cm", "-l", HOLDER_OF)] == [1])

    assert chunks_of(client, "demo").read(oldest.resource["spec"]["archive"])
    tenant.kubectl("delete", "tpur", oldest.name)
    until(lambda: not our_config_maps(tenant))


def test_the_chunks_and_runs_of_an_older_client_are_taken_over(tenant, client):
    system, older = client.systems.create("demo", DOWN), [File("note", b"older")]
    for digest, content in (pack(older).chunks | pack(CODE).chunks).items():
        metadata = {
            "name": labels.chunk_name("demo", digest),
            "labels": {labels.CHUNK_OF: "demo"},
            "ownerReferences": owned_by(system),
        }
        data = {CHUNK_KEY: base64.b64encode(content).decode()}
        chunk = {"metadata": metadata, "immutable": True, "binaryData": data}
        client.server.create(CONFIG_MAPS.path(client.namespace), chunk)
    queued = tenant.get("tpur", tenant.run("demo", archive=pack(older).name, **COMMAND))

    run = start(client, system, COMMAND, CODE)
    tenant.kubectl("delete", "tpur", run.name)
    collect_garbage(client, system)

    [holder] = tenant.list("cm", "-l", HOLDER_OF)
    assert queued["metadata"]["uid"] in owner_uids(holder)
    assert all(owner_uids(chunk) == {holder["metadata"]["uid"]} for chunk in stored(client, "demo").values())
    assert run.uploaded_bytes == 0
    assert stored(client, "demo").keys() == names("demo", CODE) | names("demo", older)


def test_an_unchanged_tree_costs_as_many_requests_whatever_its_size(connect, client):
    large = [File(f"data{number}", random.Random(number).randbytes(200_000)) for number in range(12)]
    assert len(pack(large).chunks) > 8
    counts = []
    for name, code in (("small", CODE), ("large", large)):
        system, requests = client.systems.create(name, DOWN), []
        start(client, system, COMMAND, code)

        again = start(connect(lambda *request, seen=requests: seen.append(request)), system, COMMAND, code)

        assert again.uploaded_bytes == 0
        counts.append(len(requests))
    assert counts[0] == counts[1]


def test_the_charts_role_is_enough_to_submit_and_sweep(tenant, client, tmp_path):
    system = client.systems.create("demo", DOWN)
    chunks_of(client, "demo").upload(pack([File("note", b"spare")]), system)
    role = ("--clusterrole=tpusystem-edit", f"--serviceaccount={tenant.namespace}:default")
    tenant.kubectl("create", "rolebinding", "user", *role)
    config = json.loads(tenant.kubectl("config", "view", "--raw", "--flatten", "-o", "json").stdout)
    config["users"][0]["user"] = {"token": tenant.kubectl("create", "token", "default").stdout.strip()}
    (tmp_path / "user").write_text(json.dumps(config))

    with tpusystem.connect(tenant.namespace, kubeconfig=tmp_path / "user") as user:
        start(user, system, COMMAND, CODE)
        chunks_of(user, "demo").collect_garbage(when_old())

    assert stored(client, "demo").keys() == names("demo", CODE)
    assert len(our_config_maps(tenant)) == len(names("demo", CODE)) + 1


def on_own_system(client):
    fields = {"accelerator": "v5e", "topology": "2x2", "node_pools": ["no-such-pool"]}
    with tree_of(CODE) as tree:
        return client.runs.start_on_own_system(fields, COMMAND, tree, system_name="once")


def test_the_code_of_a_run_with_its_own_system_outlasts_that_and_goes_with_the_run(tenant, client):
    run = on_own_system(client)

    collect_garbage(client, client.systems.get("once"))
    client.runs.remove_own_system(run)

    assert stored(client, "once").keys() == names("once", CODE)
    tenant.kubectl("delete", "tpur", run.name)
    until(lambda: not our_config_maps(tenant))


def test_a_run_removes_no_system_that_somebody_else_uses_or_made(tenant, client):
    run = on_own_system(client)
    guest = tenant.run("once", **COMMAND)
    client.runs.remove_own_system(run)
    assert client.systems.find("once")

    tenant.kubectl("delete", "tpus/once", f"tpur/{guest}")
    client.systems.create("once", DOWN)
    client.runs.remove_own_system(run)
    assert client.systems.find("once")


def test_ctrl_c_while_the_run_is_being_created_leaves_no_run(tenant, connect, client):
    system, interrupted = client.systems.create("demo", DOWN), threading.Event()

    def interrupt(*_):
        interrupted.set()
        raise KeyboardInterrupt

    def after_the_run_is_sent(method, url):
        if method == "POST" and RUNS.plural in url:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            assert interrupted.wait(PATIENCE)

    before = signal.signal(signal.SIGUSR1, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            start(connect(after_request=after_the_run_is_sent), system, COMMAND, CODE)
    finally:
        signal.signal(signal.SIGUSR1, before)

    assert not tenant.list("tpur")
