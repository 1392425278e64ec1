"""Every group of rows, and the running of them: one sandbox at a time, and no failure ends the rest."""

import contextlib
import time
import traceback
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from benchmarks import offline
from benchmarks.cpu import measurements as cpu
from benchmarks.cpu.bench import CpuBench
from benchmarks.cpu.copying import cp
from benchmarks.cpu.sessions import session
from benchmarks.cpu.training import step
from benchmarks.cube_placement import cube_placement
from benchmarks.dashboard import dashboard
from benchmarks.findings import findings
from benchmarks.goodput import measurements as goodput
from benchmarks.goodput.bench import GoodputBench
from benchmarks.launches import launch
from benchmarks.placement import placement
from benchmarks.queue.dispatch import dispatch
from benchmarks.queue.sweeps import spread, sweep
from benchmarks.rows import Row
from benchmarks.scale import large_system as large
from benchmarks.scale.bench import ScaleBench
from benchmarks.scale.diagnosis import diagnosis, flipped_bit
from benchmarks.scale.etcd_limit import etcd_limit
from benchmarks.scale.fleet import fleet
from benchmarks.scale.many_systems import many_systems
from benchmarks.scale.other_pods import other_pods
from benchmarks.scale.restart import operator_restart
from benchmarks.settings import BenchSettings
from benchmarks.slices.spot import spot
from benchmarks.trainer.bench import TrainerBench
from benchmarks.trainer.measurements import after_an_edit, unchanged, uv_project

Bench = TypeVar("Bench")

_ON_CPU = "CPU figures: real JAX on simulated hosts; real chips take seconds more to open"
_CONTROL_PLANE = "control plane only: kubelets and runtimes are scripted"


@dataclass(frozen=True)
class GroupResult:
    group: str
    label: str
    seconds: float
    rows: Sequence[Row]
    error: str | None

    def to_json(self) -> dict[str, object]:
        return vars(self) | {"rows": [row.to_json() for row in self.rows]}

    def __str__(self) -> str:
        lines = [f"  FAILED {self.error}"] if self.error else map(str, self.rows)
        return "\n".join(["", f"{self.group} ({self.label}; took {self.seconds:.0f} s)", *lines])


@dataclass(frozen=True)
class Suite(Generic[Bench]):
    name: str
    label: str
    open: Callable[[BenchSettings], AbstractAsyncContextManager[Bench]]
    groups: Sequence[Callable[[Bench], Awaitable[list[Row]]]]
    """The groups are ordered so that they can share the most set-up."""

    @property
    def group_names(self) -> list[str]:
        return [group.__name__.replace("_", "-") for group in self.groups]

    async def run(
        self, settings: BenchSettings, only: Collection[str], report: Callable[[GroupResult], None]
    ) -> None:
        bench: Bench | None = None
        async with AsyncExitStack() as opened:
            for name, group in zip(self.group_names, self.groups, strict=True):
                if only and name not in only and self.name not in only:
                    continue
                started = time.monotonic()
                try:
                    bench = bench or await opened.enter_async_context(self.open(settings))
                    rows, error = await group(bench), None
                except Exception as failure:
                    traceback.print_exc()
                    rows, error = [], f"{type(failure).__name__}: {failure}"
                    # What it left behind would spoil the next group's figures.
                    bench = None
                    await opened.aclose()
                report(GroupResult(name, self.label, time.monotonic() - started, rows, error))


SUITES: Sequence[Suite[Any]] = (
    Suite(
        "offline",
        "CPU figures: no cluster",
        contextlib.nullcontext,
        [offline.plan, offline.imports, placement, cube_placement, launch, findings],
    ),
    Suite(
        "cpu",
        _ON_CPU,
        CpuBench.open,
        [cpu.ready, cpu.warm, cpu.fresh, step, cpu.agent_memory, cpu.series, cpu.recovery, cp, session],
    ),
    Suite("trainer", _ON_CPU, TrainerBench.open, [unchanged, uv_project, after_an_edit]),
    Suite(
        "goodput",
        f"{_ON_CPU}; slow storage is simulated",
        GoodputBench.open,
        [goodput.fault_cost, goodput.pace, goodput.on_paper, goodput.fault_cost_unthrottled],
    ),
    Suite(
        "scale",
        _CONTROL_PLANE,
        ScaleBench.open,
        [
            etcd_limit,
            large.scale_ready,
            large.in_place,
            large.status,
            large.linear,
            large.at_rest,
            diagnosis,
            flipped_bit,
            large.operator_memory,
            operator_restart,
            many_systems,
        ],
    ),
    Suite("scale", _CONTROL_PLANE, contextlib.nullcontext, [other_pods, fleet]),
    Suite("queue", _ON_CPU, contextlib.nullcontext, [sweep]),
    Suite("queue", _CONTROL_PLANE, contextlib.nullcontext, [spread, dispatch]),
    Suite("pages", "headless Chromium on the same machine", contextlib.nullcontext, [dashboard]),
    Suite("slices", "a simulation: light workers, and assumed costs", contextlib.nullcontext, [spot]),
)
