"""Measures tpusystem against its targets. It exits 1 if a group could not be measured."""

import argparse
import asyncio
import contextlib
import json
import logging
import sys
from dataclasses import asdict, fields

from benchmarks import machine
from benchmarks.arguments import interrupt_on_sigterm, new_parser, positive
from benchmarks.settings import BenchSettings
from benchmarks.suites import SUITES, GroupResult

_COUNTS = {
    "repeats": "samples of each side",
    "scale_repeats": "samples of each side that places all of a large system's pods, or is a whole sweep",
    "fleet_hosts": "hosts in all of the six large systems",
    "fleet_repeats": "samples of those, which take half an hour each",
    "systems": "single-host systems",
    "other_pods": "pods that use no TPU",
    "turns": "turns of a few training steps, in each sample",
    "series": "runs back to back",
    "rest_seconds": "how long to watch a system at rest",
    "copy_mebibytes": "the size of the file that `cp` fetches",
    "swept_runs": "runs in a sweep",
    "queued_runs": "runs in the long queue",
    "queue_systems": "systems that serve it",
    "log_lines": "lines in the log that the dashboard shows",
    "pace_seconds": "how long the trainer takes turns with and without checkpoints",
    "findings_seconds": "how long two programs take turns with and without findings",
    "spot_minutes": "the length of the trace of preemptions, at a second a minute",
}


def _parse() -> argparse.Namespace:
    names = list(dict.fromkeys(name for suite in SUITES for name in (suite.name, *suite.group_names)))
    parser = new_parser("python -m benchmarks", __doc__)
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        choices=names,
        metavar="NAME",
        help=f"any of {', '.join(names)}",
    )
    parser.add_argument(
        "--hosts",
        nargs=2,
        type=positive,
        metavar=("SMALL", "LARGE"),
        help="each becomes the nearest tpu7x slice (default: %(default)s)",
    )
    for name, meaning in _COUNTS.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(flag, type=positive, metavar="N", help=f"{meaning} (default: %(default)s)")
    parser.add_argument("-v", "--verbose", action="store_true", help="log each CPU sample as it is taken")
    parser.set_defaults(**asdict(BenchSettings()))
    return parser.parse_args()


def main() -> int:
    options = _parse()
    logging.basicConfig(level=logging.INFO if options.verbose else logging.WARNING, format="%(message)s")
    settings = BenchSettings(**{field.name: getattr(options, field.name) for field in fields(BenchSettings)})
    text = sys.stderr if options.output == "json" else sys.stdout
    description = machine.describe()
    results: list[GroupResult] = []

    def report(result: GroupResult) -> None:
        results.append(result)
        print(result, file=text, flush=True)

    print(machine.as_line(description), file=text, flush=True)
    interrupt_on_sigterm()
    finished = False
    with contextlib.suppress(KeyboardInterrupt):
        for suite in SUITES:
            asyncio.run(suite.run(settings, options.only, report))
        finished = True
    verdicts = [row.met for result in results for row in result.rows]
    failed = sum(result.error is not None for result in results)
    summary = (
        f"Targets met: {verdicts.count(True)}. Missed: {verdicts.count(False)}. Groups failed: {failed}."
    )
    print(f"\n{summary}", file=text)
    if options.output == "json":
        groups = [result.to_json() for result in results]
        document = {"machine": description, "settings": asdict(settings), "finished": finished}
        print(json.dumps(document | {"groups": groups}, indent=2))
    return 0 if finished and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
