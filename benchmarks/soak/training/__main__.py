"""Strikes a real trainer with seeded faults. It exits 1 unless its weights are an undisturbed run's."""

import argparse
import random
import sys
import tempfile
from pathlib import Path

from benchmarks.arguments import interrupt_on_sigterm, positive
from benchmarks.soak.training.trial import KINDS, Training
from tpusystem_sandbox.sandbox import Sandbox

_TOPOLOGIES = {1: "2x2", 2: "2x4"}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak.training", description=__doc__)
    parser.add_argument("--faults", type=positive, default=45, metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--hosts", type=int, default=2, choices=_TOPOLOGIES, help="in each of the two slices")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    kinds = [kind for _ in range(options.faults) for kind in chance.sample(KINDS, len(KINDS))][
        : options.faults
    ]
    print("CPU devices stand in for chips, and folders for memory and storage.")
    interrupt_on_sigterm()
    with tempfile.TemporaryDirectory(prefix="tpusystem-soak-") as scratch:
        (shared := Path(scratch, "shared")).mkdir()
        sandbox = Sandbox.up(Path(scratch, "sandbox"))
        try:
            training = Training(sandbox, "default", shared, _TOPOLOGIES[options.hosts])
            training.set_up()
            training.start("disturbed")
            for number, kind in enumerate(kinds, 1):
                print(
                    f"{number:4} {kind}: {training.strike(kind, chance.randrange(4))} steps lost", flush=True
                )
            disturbed, status = training.finish()
            print(f"disturbed:   {status.reason}, {sorted(disturbed)}", flush=True)
            training.start("undisturbed", int(min(disturbed).split()[0]))
            undisturbed, status = training.finish()
            print(f"undisturbed: {status.reason} in attempt {status.attempt}, {sorted(undisturbed)}")
        finally:
            sandbox.down()
    return int(len(disturbed) != 1 or disturbed != undisturbed or status.attempt != 1)


if __name__ == "__main__":
    sys.exit(main())
