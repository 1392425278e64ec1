"""Injects seeded random faults into a system with real JAX. It exits 1 if any was answered badly."""

import argparse
import asyncio
import itertools
import json
import random
import sys
import time
import traceback
from dataclasses import asdict
from typing import TextIO

from benchmarks import machine
from benchmarks.arguments import interrupt_on_sigterm, new_parser, positive
from benchmarks.cluster import Cluster
from benchmarks.soak.faults import KINDS, deal
from benchmarks.soak.outcomes import Outcome, timings, totals
from benchmarks.soak.rig import Rig
from benchmarks.soak.trial import Trial
from tpusystem.model.shape import resolve_shape

_TOPOLOGIES = {2: "2x4", 4: "4x4"}
_LABEL = (
    "CPU figures on simulated chips and nodes. Times count from the injection, so they include the sandbox's "
    "3 s to notice a lost node, its 5 s of notice before maintenance, and its kubelet's back-off."
)


class Soak:
    def __init__(self, options: argparse.Namespace, text: TextIO) -> None:
        self.outcomes: list[Outcome] = []
        self.leaked = 0
        self._options, self._text = options, text

    async def run(self) -> None:
        options, chance = self._options, random.Random(self._options.seed)
        kinds = [kind for kind in KINDS if not options.only or kind.name in options.only]
        deadline = time.monotonic() + 60 * options.minutes
        async with Cluster.up() as cluster:
            rig = Rig(cluster, resolve_shape("v5e", _TOPOLOGIES[options.hosts], 4))
            await rig.set_up()
            await rig.settle()
            for kind in itertools.islice(deal(kinds, chance), options.faults):
                trial = Trial(rig, kind, chance.randrange(options.hosts), chance.choice(kind.when.value))
                self.outcomes.append(outcome := await trial.perform())
                self.leaked = len(rig.census.leaked)
                print(f"{len(self.outcomes):4} {outcome}", file=self._text, flush=True)
                if outcome.stuck:
                    print(json.dumps(rig.system.status), file=sys.stderr)
                    await rig.start_over()
                if time.monotonic() > deadline:
                    break
            await rig.system.remove()
            await rig.census.count([])
            self.leaked = len(rig.census.leaked)


def _parse() -> argparse.Namespace:
    parser, names = new_parser("python -m benchmarks.soak", __doc__), [kind.name for kind in KINDS]
    add = parser.add_argument
    add("--faults", type=positive, default=200, metavar="N", help="default: %(default)s")
    add("--seed", type=int, default=0, metavar="N", help="fixes each fault's kind and worker")
    add("--minutes", type=float, default=float("inf"), help="stop early, as on Ctrl-C")
    add("--hosts", type=int, default=2, choices=_TOPOLOGIES, help="two make a culprit and a victim")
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
    counts, seconds = totals(soak.outcomes, soak.leaked), timings(soak.outcomes)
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
    return int(broke or soak.leaked > 0 or any(outcome.complaints for outcome in soak.outcomes))


if __name__ == "__main__":
    sys.exit(main())
