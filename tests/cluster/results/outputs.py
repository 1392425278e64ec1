"""A program that writes known bytes to its output folder, and the ways to look at what it wrote."""

import hashlib
import random

WORKERS = 2
# It writes once, so that a later attempt cannot make up for what an earlier one has lost.
WRITER = """
import os, random, sys, time
from pathlib import Path

name, rank = os.environ["TPUSYSTEM_RUN_NAME"], os.environ["TPUSYSTEM_RANK"]
attempt, output = os.environ["TPUSYSTEM_RUN_ATTEMPT"], Path(os.environ["TPUSYSTEM_OUTPUT_DIR"])
size, ending = int(sys.argv[1]), sys.argv[2]
if attempt == "1":
    (output / "shards").mkdir(exist_ok=True)
    (output / "shards" / rank).write_bytes(random.Random(f"{name}/{rank}").randbytes(size))
    (output / f".name-{rank}").write_text(name)
    os.replace(output / f".name-{rank}", output / "name")
    print(name, "has written", flush=True)
    time.sleep(3600 if ending == "wait" else 0)
"""


def digests_in(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest() for path in files}


def digests_written_by(name, size):
    files = {f"shards/{rank}": random.Random(f"{name}/{rank}").randbytes(size) for rank in range(WORKERS)}
    return {
        path: hashlib.sha256(data).hexdigest() for path, data in (files | {"name": name.encode()}).items()
    }
