"""One host of a deep check, which saves its report. Host 1's last device goes wrong in its 20th step."""

import itertools
import json
import os
from dataclasses import asdict
from pathlib import Path

import jax

from tpusystem.model import environment
from tpusystem.model.deep_checks import DeepCheckTerms
from tpusystem.model.orders import Launch
from tpusystem_agent.launchers.runtime.deep_check import check

rank, coordinator = int(os.environ[environment.RANK]), os.environ[environment.COORDINATOR_ADDRESS]
chips = {"deviceKind": "TPU v5 lite", "coordinates": [[rank, y, 0, 0] for y in (0, 1)]}
Path("chips.json").write_text(json.dumps(chips))
os.environ[environment.SIMULATED_CHIPS] = str(Path("chips.json").resolve())
put, steps = jax.device_put, itertools.count(1)


def put_one_wrong_seed(block, device=None, **options):
    is_a_seed = getattr(block, "shape", None) == (1, 1) and block.any()
    if rank == 1 and is_a_seed and device == jax.local_devices()[-1] and next(steps) == 20:
        block = block + 1
    return put(block, device, **options)


jax.distributed.initialize(
    coordinator, 2, rank, cluster_detection_method="deactivate", coordinator_bind_address=coordinator
)
jax.device_put = put_one_wrong_seed
launch = Launch(rank, 2, 0, 1, rank, "", coordinator, 2, 120, 5)
# It ends as soon as a chip is wrong.
report = check.run(DeepCheckTerms(60, (False,) * 3), launch)
Path("report.json").write_text(json.dumps(asdict(report)))
