"""Runs trainers with silent faults, and their look-alikes. It exits 1 at any miss or false alarm."""

import argparse
import random
import sys
import tempfile
from pathlib import Path

import tpusystem
from benchmarks.arguments import interrupt_on_sigterm, positive
from benchmarks.soak.findings.trial import PAIRS, SHAPE, TEMPLATE, Outcome, Trials
from tpusystem_sandbox.sandbox import Sandbox

# The other starts cost every host an import of JAX.
_STARTS = {"Warm": 8, "Primed": 1, "Fresh": 1}


def main() -> int:
    parser = argparse.ArgumentParser("python -m benchmarks.soak.findings", description=__doc__)
    parser.add_argument("--runs", type=positive, default=len(PAIRS), metavar="N", help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0, metavar="N")
    parser.add_argument("--only", action="append", metavar="NAME", help="a form or a case; repeatable")
    options = parser.parse_args()
    chance = random.Random(options.seed)
    pairs = [pair for pair in PAIRS if not options.only or set(pair) & set(options.only)]
    chosen = [pair for _ in range(options.runs) for pair in chance.sample(pairs, len(pairs))][: options.runs]
    print("CPU devices stand in for chips, and the flipped bits are simulated.")
    interrupt_on_sigterm()
    outcomes: list[Outcome] = []
    with tempfile.TemporaryDirectory(prefix="tpusystem-soak-") as scratch:
        sandbox = Sandbox.up(Path(scratch, "sandbox"))
        try:
            sandbox.add_pool(SHAPE)
            accelerator, topology = SHAPE.split(":")
            client = tpusystem.connect("default", kubeconfig=sandbox.kubeconfig)
            client.initialize_system("soak", accelerator, topology, template=TEMPLATE)
            trials = Trials(sandbox, "default", "soak")
            for number, (form, case) in enumerate(chosen, 1):
                [start] = chance.choices(list(_STARTS), list(_STARTS.values()))
                outcomes.append(outcome := trials.perform(form, case, chance.randrange(4), start=start))
                is_bad = outcome.is_a_miss or outcome.false_alarms or outcome.blames_wrongly
                said = [f"{one.reason}: {one.message}" for one in outcome.status.findings or ()]
                print(
                    f"{number:4} {form:10}{case:20}{start:7}{'BAD' if is_bad else 'ok':4}", *said, flush=True
                )
        finally:
            sandbox.down()
    bad = {
        "misses": sum(one.is_a_miss for one in outcomes),
        "false alarms": sum(len(one.false_alarms) for one in outcomes),
        "nodes blamed wrongly, or not blamed": sum(one.blames_wrongly for one in outcomes),
    }
    faults = sum(one.expected is not None for one in outcomes)
    print(
        f"faults: {faults}, look-alikes: {len(outcomes) - faults}",
        *(f"{k}: {n}" for k, n in bad.items()),
        sep=", ",
    )
    return int(any(bad.values()))


if __name__ == "__main__":
    sys.exit(main())
