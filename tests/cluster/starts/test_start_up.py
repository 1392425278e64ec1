"""The short cuts that make a pod start quickly change nothing else."""

import json
import os
import pickle

import psutil
import pytest

from tests.cluster.tenant import sharing, until, workers

INTERPRETER = """
import gc, json, logging, os, signal, sys, threading
streams = [
    [type(s.buffer).__name__, s.name, s.mode, s.encoding, s.errors, s.write_through, s.line_buffering]
    for s in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__)
]
files = [os.readlink(entry.path).split(":")[0] for entry in os.scandir("/proc/self/fd")]
handlers = map(signal.getsignal, sorted(signal.valid_signals()))
of_this_run = ("TPUSYSTEM_RUN_NAME", "TPUSYSTEM_OUTPUT_DIR")
json.dump({
    "path": sys.path,
    "flags": list(sys.flags),
    "variables": {name: value for name, value in os.environ.items() if name not in of_this_run},
    "streams": streams,
    "input": sys.stdin.read(),
    "signals": [getattr(handler, "__qualname__", handler) for handler in handlers],
    "wakeup": signal.set_wakeup_fd(-1),
    "logging": [logging.root.level, len(logging.root.handlers)],
    "collector": gc.isenabled(),
    "finders": [getattr(finder, "__name__", type(finder).__name__) for finder in sys.meta_path],
    "hooks": [sys.exit.__qualname__, sys.excepthook.__qualname__],
    "threads": [thread.name for thread in threading.enumerate()],
    "files": sorted(name for name in files if "/stacks/" not in name and not name.startswith("/proc")),
    "leads_its_session": os.getsid(0) == os.getpid(),
}, open(sys.argv[1], "w"))
"""


class Crash:
    def __reduce__(self):
        return os.abort, ()


def with_new_pods(tenant, name):
    epoch = tenant.status(name)["epoch"]
    tenant.edit(name, state="Shutdown")
    tenant.wait(name, lambda status: status["phase"] == "Shutdown")
    tenant.edit(name, state="Initialized")
    return tenant.ready(name, after_epoch=epoch)


def compilations(tenant, name):
    return tenant.output(name).count("Finished XLA compilation")


def test_new_pods_load_the_checks_from_the_shared_cache_and_later_epochs_from_the_pod(tenant, tmp_path):
    tenant.add_pool("v5e:2x4")
    tenant.system("saved", compilationCache="/shared", template=sharing(tmp_path, JAX_LOG_COMPILES="1"))
    tenant.ready("saved")
    assert compilations(tenant, "saved") == 8
    until(lambda: sum(not path.suffix for path in tmp_path.glob("tpusystem-checks/*")) == 2)

    epoch = with_new_pods(tenant, "saved")["epoch"]
    for path in tmp_path.glob("tpusystem-checks/*"):
        path.unlink()
    tenant.edit("saved", initializeToken="again")

    assert "lastFailure" not in tenant.ready("saved", after_epoch=epoch)
    assert compilations(tenant, "saved") == 0


@pytest.mark.parametrize(
    ("damage", "failure"),
    [(lambda code: code[: len(code) // 2], None), (lambda _: pickle.dumps(Crash()), "RuntimeCrashed")],
    ids=["cut short", "crashing"],
)
def test_damaged_code_in_the_shared_cache_is_replaced(tenant, tmp_path, damage, failure):
    tenant.add_pool("v5e:2x2", nodes=1)
    variables = {"JAX_COMPILATION_CACHE_DIR": "/shared", "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    tenant.system("damaged", topology="2x2", template=sharing(tmp_path, **variables))
    tenant.ready("damaged")
    [saved] = until(lambda: [path for path in tmp_path.glob("tpusystem-checks/*") if not path.suffix])
    damaged = damage(saved.read_bytes())
    saved.write_bytes(damaged)

    status = with_new_pods(tenant, "damaged")

    assert status.get("lastFailure", {}).get("reason") == failure
    until(lambda: saved.read_bytes() != damaged)


def test_a_warm_program_cannot_tell_the_first_helper_from_a_later_one(tenant, tmp_path):
    tenant.add_pool("v5e:2x2", nodes=1)
    tenant.system("alike", topology="2x2", template=sharing(tmp_path, PYTHONSAFEPATH="1", PYTHONPATH="/own"))

    def seen_by_a_run(name):
        command = ["python", "main.py", f"/shared/{name}"]
        status = tenant.finished(tenant.run("alike", INTERPRETER, command=command, start="Warm"))
        assert status["phase"] == "Succeeded", status
        return json.loads((tmp_path / name).read_text())

    first = seen_by_a_run("first")
    status = tenant.ready("alike", after_epoch=1)
    helper = psutil.Process(tenant.pids(workers(status)[0]["pod"])[1])
    helper.kill()
    # It is gone only once the agent has reaped it, and so knows.
    until(lambda: not helper.is_running())
    tenant.edit("alike", initializeToken="again")
    tenant.ready("alike", after_epoch=status["epoch"])

    assert "Importing JAX again" in tenant.output("alike")
    assert seen_by_a_run("later") == first
