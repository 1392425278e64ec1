"""Plays seeded histories of runs on one system. It exits 1 if any run differs from the same on new pods."""

import argparse
import random
import sys
import tempfile
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path

from benchmarks.arguments import interrupt_on_sigterm, positive
from benchmarks.soak.same_as_new import changes
from benchmarks.soak.same_as_new.histories import Turn, history
from benchmarks.soak.same_as_new.sandbox_systems import POOL, SandboxSystem
from benchmarks.soak.same_as_new.search import search
from tpusystem_sandbox.sandbox import Sandbox

_KINDS = {**changes.OF_IMPORTS, **changes.OF_JAX, **changes.OF_ENVIRONMENTS, **changes.OF_REAL_PACKAGES}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak.same_as_new", description=__doc__)
    parser.add_argument("--runs", type=positive, default=250, metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="fixes the history")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    turns: list[Turn] = []
    while len(turns) < options.runs:
        turns += list(history(changes.WITH_JAX, _KINDS, chance))

    interrupt_on_sigterm()
    with tempfile.TemporaryDirectory(prefix="tpusystem-soak-") as scratch, ExitStack() as stack:
        sandbox = Sandbox.up(Path(scratch, "sandbox"))
        stack.callback(sandbox.down)
        systems = []
        for name in ("lasting", "renewed"):
            sandbox.add_pool(POOL, name=name)
            systems.append(
                stack.enter_context(closing(SandboxSystem(sandbox, "default", name, Path(scratch, name))))
            )
        lasting, renewed = systems
        lasting.start()
        findings = search(turns[: options.runs], lasting, renewed.run_on_new_pods, partial(print, flush=True))

    totals = {"seed": options.seed, **findings.counts, "runs that differ": len(findings.complaints)}
    print("", *(f"{name:24}{count}" for name, count in totals.items()), sep="\n")
    return int(bool(findings.complaints))


if __name__ == "__main__":
    sys.exit(main())
