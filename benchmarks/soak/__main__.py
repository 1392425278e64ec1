"""Injects seeded random faults into a system with real JAX. It exits 1 if any was answered badly."""

import argparse
import asyncio
import json
import random
import sys
import time
import traceback
from contextlib import AsyncExitStack
from dataclasses import asdict
from typing import TextIO

from benchmarks import machine
from benchmarks.arguments import interrupt_on_sigterm, new_parser, positive
from benchmarks.cluster import Cluster
from benchmarks.soak.faults import KINDS
from benchmarks.soak.outcomes import TrialOutcome, timings, totals
from benchmarks.soak.plans import plans
from benchmarks.soak.rig import Rig
from benchmarks.soak.trial import FaultTrial
from tpusystem.model.shape import resolve_shape

_TOPOLOGIES = {2: "2x4", 4: "4x4"}
_LABEL = (
    "CPU figures on simulated chips and nodes. Times count from the injection, so they include the sandbox's "
    "3 s to notice a lost node, its 5 s of notice before maintenance, and its kubelet's back-off."
)


class Soak:
    def __init__(self, options: argparse.Namespace, text: TextIO) -> None:
        self.outcomes: list[TrialOutcome] = []
        self._rigs: list[Rig] = []
        self._options, self._text = options, text
        kinds = [kind for kind in KINDS if not options.only or kind.name in options.only]
        self._plans = plans(kinds, options.hosts, options.overlapping, random.Random(options.seed))
        self._deadline = time.monotonic() + 60 * options.minutes

    @property
    def leaks(self) -> tuple[int, int]:
        """Processes and chips."""
        return sum(len(rig.leak_counter.leaked) for rig in self._rigs), sum(
            rig.leaked_chips for rig in self._rigs
        )

    async def run(self) -> None:
        shape = resolve_shape("v5e", _TOPOLOGIES[self._options.hosts], 4)
        async with AsyncExitStack() as clusters:
            for _ in range(self._options.sandboxes):
                self._rigs.append(Rig(await clusters.enter_async_context(Cluster.up()), shape))
            async with asyncio.TaskGroup() as rigs:
                for rig in self._rigs:
                    rigs.create_task(self._run_on(rig))

    async def _run_on(self, rig: Rig) -> None:
        await rig.set_up()
        await rig.settle()
        while self._faults() < self._options.faults and time.monotonic() < self._deadline:
            trial, leaks = FaultTrial(rig, next(self._plans)), self.leaks
            self.outcomes.append(outcome := await trial.perform())
            leaked = "" if leaks == self.leaks else f" (processes and chips leaked so far: {self.leaks})"
            print(f"{self._faults():4} {outcome}{leaked}", file=self._text, flush=True)
            if outcome.complaints:
                print(json.dumps({"system": rig.system.status, "run": trial.run_status}), file=sys.stderr)
            if outcome.stuck:
                await rig.start_over()
        await rig.system.remove()
        await rig.count_leaks(slices=0)

    def _faults(self) -> int:
        return sum(outcome.faults for outcome in self.outcomes)


def _parse() -> argparse.Namespace:
    parser, names = new_parser("python -m benchmarks.soak", __doc__), [kind.name for kind in KINDS]
    add = parser.add_argument
    add("--faults", type=positive, default=1000, metavar="N", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="N", help="fixes each fault's kind, worker and overlap")
    add("--minutes", type=float, default=float("inf"), help="stop early, as on Ctrl-C")
    add("--hosts", type=int, default=4, choices=_TOPOLOGIES, help="default: %(default)s")
    add("--overlapping", type=float, default=1 / 3, metavar="SHARE", help="default: a third")
    add("--sandboxes", type=positive, default=2, metavar="N", help="at once, as most of a trial is waiting")
    add("--only", action="append", choices=names, metavar="KIND", help=f"any of {', '.join(names)}")
    return parser.parse_args()


def main() -> int:
    options = _parse()
    text = sys.stderr if options.output == "json" else sys.stdout
    description, soak, started, broke = machine.describe(), Soak(options, text), time.monotonic(), False
    print(machine.as_line(description), _LABEL, sep="\n", file=text, flush=True)
    interrupt_on_sigterm()
    try:
        asyncio.run(soak.run())
    except KeyboardInterrupt:
        print("Interrupted.", file=text)
    except Exception:
        traceback.print_exc()
        broke = True

    setting = {"seed": options.seed, "hosts": options.hosts, "seconds": round(time.monotonic() - started)}
    counts, seconds = totals(soak.outcomes, *soak.leaks), timings(soak.outcomes)
    print("", *(f"{name:32}{count}" for name, count in (setting | counts).items()), "", sep="\n", file=text)
    for kind, times in seconds.items():
        print(f"{kind:21}" + "; ".join(f"to {what} {each}" for what, each in times.items()), file=text)
    if options.output == "json":
        document = {
            "machine": description,
            "label": _LABEL,
            **setting,
            "totals": counts,
            "timings": {k: {what: each.to_json() for what, each in v.items()} for k, v in seconds.items()},
            "outcomes": [asdict(outcome) for outcome in soak.outcomes],
        }
        print(json.dumps(document, indent=2))
    return int(broke or any(soak.leaks) or any(outcome.complaints for outcome in soak.outcomes))


if __name__ == "__main__":
    sys.exit(main())
