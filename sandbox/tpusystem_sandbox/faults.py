"""The faults that the sandbox can inject."""

from enum import Enum

from tpusystem_sandbox.errors import SandboxError


class FaultKind(Enum):
    CRASH = "crash"
    HANG = "hang"
    TPU_FAULT = "tpu-fault"
    BUSY = "busy"
    MISSING_CHIP = "missing-chip"
    NO_TPU = "no-tpu"
    WRONG_ANSWER = "wrong-answer"
    BIT_FLIP = "bit-flip"
    FLAKY_CHIP = "flaky-chip"
    SLOW = "slow"
    SLOW_LINK = "slow-link"
    NODE_LOSS = "node-loss"
    PREEMPT = "preempt"
    MAINTENANCE = "maintenance"


def parse_fault(kind: str) -> FaultKind:
    try:
        return FaultKind(kind)
    except ValueError:
        kinds = ", ".join(fault.value for fault in FaultKind)
        raise SandboxError(f"There is no fault called {kind!r}. The kinds are {kinds}.") from None
