"""One run of the trainer on four hosts, and what it ought to be told."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import tpusystem
from tpusystem.api.run import RunStatus
from tpusystem.api.system import TPUSystem
from tpusystem.client.runs.run import Run
from tpusystem.model.findings import FindingReason
from tpusystem_sandbox.sandbox import Sandbox

SHAPE = "v5e:4x4"
_LIMITS = {"memory": "1Gi", "ephemeral-storage": "128Mi"}
TEMPLATE = {"spec": {"containers": [{"name": "worker", "resources": {"limits": _LIMITS}}]}}
STEPS = 40
FORMS = ("jit", "sharded", "tensor", "shard_map", "pmap", "nnx")
CASES: dict[str, FindingReason | None] = {
    "seeds": FindingReason.REPLICAS_DIFFER,
    "no-pmean": FindingReason.REPLICAS_DIFFER,
    "bit-flip": FindingReason.REPLICAS_DIFFER,
    "same-rows": FindingReason.SAME_DATA,
    "nan": FindingReason.NOT_FINITE,
    "nan-without-a-loss": FindingReason.NOT_FINITE,
    "lengths": FindingReason.RECOMPILING,
    "starved": FindingReason.INPUT_BOUND,
    "leak": FindingReason.MEMORY_GROWING,
    "downloads": FindingReason.DISK_FILLING,
    **dict.fromkeys(("healthy", "synthetic", "constant", "buckets", "evaluates", "saves", "cache")),
}
_ONLY_IN = {"no-pmean": ("shard_map", "pmap")} | dict.fromkeys(("leak", "downloads", "cache"), ("jit",))
PAIRS = [(form, case) for case in CASES for form in _ONLY_IN.get(case, FORMS)]

_TRAINER = Path(__file__).with_name("trainer.py")
_PATIENCE_SECONDS = 150
_UNTIL_FOUND = {"cache": 35} | dict.fromkeys(("bit-flip", "leak", "downloads"), _PATIENCE_SECONDS)
"""These train until they have a finding, or for so many seconds."""


@dataclass(frozen=True)
class Outcome:
    run: str
    status: RunStatus
    expected: FindingReason | None
    node_to_blame: str | None
    """Under tensor parallelism each part has only two replicas, so there is none."""

    @property
    def is_a_miss(self) -> bool:
        return self.expected is not None and self.expected not in self._reasons

    @property
    def false_alarms(self) -> list[str]:
        return [reason for reason in self._reasons if reason != self.expected]

    @property
    def blames_wrongly(self) -> bool:
        """Only a flipped bit is a node's fault."""
        found = (one for one in self.status.findings or () if one.reason == FindingReason.REPLICAS_DIFFER)
        return any(
            [culprit.node for culprit in one.culprits] != [*filter(None, [self.node_to_blame])]
            for one in found
        )

    @property
    def _reasons(self) -> list[str]:
        return [one.reason for one in self.status.findings or ()]


class Trials:
    def __init__(self, sandbox: Sandbox, namespace: str, system: str) -> None:
        self._sandbox, self._system = sandbox, system
        self._client = tpusystem.connect(namespace, kubeconfig=sandbox.kubeconfig)

    def perform(self, form: str, case: str, worker: int = 0, **spec: Any) -> Outcome:
        """`worker` is where a bit is flipped."""
        command = ["python", _TRAINER.name, form, case, str(0 if case in _UNTIL_FOUND else STEPS)]
        files, node = {_TRAINER.name: _TRAINER.read_text()}, None
        run = self._client.run(self._system, command, files=files, grace_period_seconds=0, **spec)
        if case in _UNTIL_FOUND:
            _wait_for(run, lambda status: status.progress, _PATIENCE_SECONDS)
            if case == "bit-flip":
                system = TPUSystem.model_validate(self._client.systems.get(self._system))
                workers = [one for entry in system.status.slices or () for one in entry.workers or ()]
                self._sandbox.fault(case, node := workers[worker].node)
            _wait_for(run, lambda status: status.findings, _UNTIL_FOUND[case])
            run.cancel()
        status = run.wait(_PATIENCE_SECONDS, check=False)
        if status.failure and status.failure.reason not in spec.get("fail_on_findings", ()):
            raise RuntimeError(f"{form} {case} failed: {status.failure.message}\n{status.failure.output}")
        return Outcome(run.name, status, CASES[case], None if form == "tensor" else node)


def _wait_for(run: Run, holds: Callable[[RunStatus], object], seconds: float) -> None:
    deadline = time.monotonic() + seconds
    while not (holds(status := run.status()) or status.finished) and time.monotonic() < deadline:
        time.sleep(0.1)
