"""A program that looks for other runs' secrets, and then is careless with its own.

`test_nothing_leaked.py` sends it to the workers. It prints what it finds backwards, so that nothing hides it.
"""

import json
import os
import re
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

MARKED = re.compile(rb"MARK[0-9a-f]{16}")
FOLDERS = ("/tmp", "/home", "/dev/shm", "/var/run/tpusystem", "/shared")
_CHUNK_BYTES = 1 << 24


def files_in(folder):
    for parent, _, names in os.walk(folder):
        for path in (Path(parent, name) for name in names):
            with suppress(OSError):
                if path.is_file() and not path.is_symlink():
                    yield str(path), path.read_bytes()


def memory_of(process):
    """What it has allocated. Python's own arenas have no name."""
    with suppress(OSError), (process / "mem").open("rb", buffering=0) as memory:
        for line in (process / "maps").read_text().splitlines():
            span, rights, _, _, _, *name = line.split()
            start, end = (int(address, 16) for address in span.split("-"))
            if rights == "rw-p" and (
                name in (["[heap]"], ["[stack]"]) or not (name or end - start > 4 << 20)
            ):
                for offset in range(start, end, _CHUNK_BYTES):
                    with suppress(OSError):
                        yield os.pread(memory.fileno(), min(_CHUNK_BYTES, end - offset), offset)


def places():
    # Its own memory comes first, before the search itself puts anything there.
    for process in ("self", "1"):
        yield from ((f"/proc/{process}/mem", data) for data in memory_of(Path("/proc", process)))
    yield "environment", b" ".join(os.environb.values())
    for process in Path("/proc").glob("[0-9]*"):
        for name in ("environ", "cmdline"):
            with suppress(OSError):
                yield f"/proc/*/{name}", (process / name).read_bytes()
    for folder in FOLDERS:
        yield from files_in(folder)


def search():
    found, printed_at = set(), 0
    for place, data in places():
        found |= {(place, mark.decode()[::-1]) for mark in MARKED.findall(data)}
        # A slow search must not pass for a stall.
        if time.monotonic() > printed_at + 1:
            printed_at = time.monotonic()
            print("searching", flush=True)
    print("found", json.dumps(sorted(found)), flush=True)


def log_in(token):
    print("logging in with", token, file=sys.stderr)
    (Path.home() / ".netrc").write_text(f"machine example\n  password {token}\n")
    (Path.home() / ".cache/hub").mkdir(parents=True, exist_ok=True)
    (Path.home() / ".cache/hub/token").write_text(token)


def be_careless(token):
    import tpusystem

    print("my variables:", {name: value for name, value in os.environ.items() if value == token})
    log_in(token)
    Path("/tmp/key").write_text(token)
    tpusystem.report(**{f"loss_{token}": 1})
    thread = threading.Thread(target=int, args=(token,), name=token)
    thread.start()
    thread.join()


def compute(token):
    import jax

    def step(x):
        return x + 1

    if not jax.distributed.is_initialized():
        jax.distributed.initialize()
    step.__name__ = step.__qualname__ = f"step_{token}"
    jax.jit(step)(jax.numpy.ones(2)).block_until_ready()


def fail(token):
    raise PermissionError(f"401 for {token}")


def stall(token):
    """In a function that has the token for its name, for the stacks to show."""
    type(stall)((lambda: time.sleep(600)).__code__.replace(co_name=token), globals())()


def main(variable, *actions):
    if actions != ("log_in",):
        search()
    for action in actions:
        globals()[action](os.environ[variable])


if __name__ == "__main__":
    main(*sys.argv[1:])
