"""Runs where libtpu is: gives its device objects to the agent's code, and writes down what came of it."""

import json
import re
import sys
from dataclasses import asdict
from itertools import groupby
from pathlib import Path

from jax.experimental import topologies

from tpusystem.program.devices import read_host
from tpusystem_agent.launchers.runtime import checks


def describe(name, options):
    devices = topologies.get_topology_desc(name, "tpu", **options).devices
    ordered = sorted(devices, key=lambda device: device.process_index)
    hosts = [list(own) for _, own in groupby(ordered, lambda device: device.process_index)]
    seen = {
        "platforms": sorted({device.platform for device in devices}),
        "hosts": [asdict(read_host(own, 0)) for own in hosts],
    }
    # Without chips the compiler refuses a program that has no device in slice 0: "Slice is empty".
    host = [own for own in hosts if getattr(own[0], "slice_index", 0) == 0][-1]
    alone = {check.name: operations(check, host) for check in checks.local_checks(True)}
    together = {
        check.name: operations(check, devices) for check in checks.collective_checks(True, len(devices))
    }
    return seen | {"operations": alone | together}


def operations(check, devices):
    code = checks.compile_check(check, devices).as_text()
    return sorted(set(re.findall(r" ([a-z][a-z-]*)\(", code)))


answer, cases = sys.argv[1:]
Path(answer).write_text(json.dumps([describe(name, options) for name, options in json.loads(cases)]))
