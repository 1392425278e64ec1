"""What flight recorders would say of a program, for scripted workers to report."""

from dataclasses import replace

from tests.operator.simulation.world import ready
from tpusystem.model.records import Computation, Outcome, ProcessState, Record

STEP = Computation("train_step", "float32[8,128]", signature="step", fingerprint="one", first_launch=1)


def stepping(launches=100, **fields):
    usual = {"program": STEP.name, "step_seconds": 0.5, "last_launch": Outcome.FINISHED}
    details = {"computations": (STEP,), "recent": (0,) * min(launches, 64), "finished_launches": launches}
    return replace(Record(ProcessState.ALIVE, 1, launches, **usual, **details), **fields)


def still(launches=4, place="next_batch, train.py:17", seconds=70, **fields):
    """Its launches have finished, and it makes no more."""
    usual = {"quiet_seconds": seconds, "suspicious": seconds >= 60, "place": place, "stack": f"in {place}"}
    return stepping(launches, **usual | fields)


def waiting(launches=5, finished=4, **fields):
    usual = {"last_launch": Outcome.PENDING, "finished_launches": finished, "place": "main, train.py:30"}
    return still(launches, **usual | fields)


def then_launched(record, computation):
    """Its last launch was of another computation."""
    return replace(record, computations=(STEP, computation), recent=(*record.recent[:-1], 1))


def one_odd(odd, usual, hosts=4):
    """Worker 2 is the odd one."""
    return [odd if worker == 2 else usual for worker in range(hosts)]


def report_records(world, records, **changes):
    for worker, record in enumerate(records):
        world.agent(worker).running.update_report(record=replace(record, **changes))
    return world.settle()


def training(pools=("a",), **spec):
    """Four hosts with the run `train`."""
    return report_records(ready(pools=pools).submit("train", **spec).settle(), [stepping(2)] * 4)
