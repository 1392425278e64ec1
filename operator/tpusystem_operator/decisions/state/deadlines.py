"""Every deadline, and the one function that says whether one has passed.

Time goes on while the operator or the API server is down, and afterwards the operator does not know what
happened meanwhile. So a deadline that ends, deletes or blames anything waits until the agents have reported.
"""

from dataclasses import dataclass
from enum import Enum, auto

from tpusystem_operator.facts import CONTACT_SECONDS

RECONNECT_SECONDS = 45
"""An agent can take 25 s to notice that its connection is dead, and a large system 10 s more to dial."""


class AfterAbsence(Enum):
    FIRES = auto()
    """The deadline counts as usual, because it destroys nothing."""
    WAITS = auto()
    """It fires once the agents have reconnected, or have had the time to."""
    STARTS_OVER = auto()
    """The deadline counts from the operator's return, because nothing could progress without it."""


@dataclass(frozen=True)
class Deadline:
    after_absence: AfterAbsence
    seconds: float = 0
    """A caller may add to this, for example a timeout from the spec."""


# Agents and their nodes.
LOST_CONTACT = Deadline(AfterAbsence.WAITS, CONTACT_SECONDS)
SILENCE = Deadline(AfterAbsence.STARTS_OVER, 75)
"""This is longer than Kubernetes takes to mark a dead node, which is the better evidence."""

# Pods and pools.
CLAIM = Deadline(AfterAbsence.STARTS_OVER, 600)
FORMING = Deadline(AfterAbsence.FIRES, 600)
"""GKE takes one or two minutes to form a Slice."""
UNFILLED_SLICE = Deadline(AfterAbsence.STARTS_OVER, 120)
"""How long pods may find no node in an active Slice. Forming another takes about as long."""
POD_REFUSAL = Deadline(AfterAbsence.STARTS_OVER, 15)
SCHEDULER_STALL = Deadline(AfterAbsence.FIRES, 10)
"""After this long, more pods are queued anyway: a gang scheduler places none until it has them all."""
ARRIVAL = Deadline(AfterAbsence.STARTS_OVER)
MOUNTING = Deadline(AfterAbsence.FIRES, 30)
"""After this long, a pod that has not started may be failing to mount its storage."""
LOST_SIGTERM = Deadline(AfterAbsence.FIRES, 2)
STUCK_DELETION = Deadline(AfterAbsence.WAITS, 60)
IDLENESS = Deadline(AfterAbsence.WAITS)

# Members and spares.
LATE_SLICES = Deadline(AfterAbsence.STARTS_OVER, 10)
"""How long a run that could start on fewer slices waits for those that are about to arrive."""
GROWTH = Deadline(AfterAbsence.WAITS)

# Epochs.
INITIALIZATION = Deadline(AfterAbsence.STARTS_OVER)
CHECK_INTERVAL = Deadline(AfterAbsence.FIRES)
DEEP_CHECK = Deadline(AfterAbsence.WAITS, 300)
"""For its links and its compiling, beside the time for its steps."""
SECOND_READING = Deadline(AfterAbsence.FIRES, 60)
"""How long a verified system puts off its release, to learn whether a host is really slow."""
STACKS = Deadline(AfterAbsence.FIRES, 10)
SURVEY = Deadline(AfterAbsence.FIRES, 10)
EVIDENCE = Deadline(AfterAbsence.WAITS, 0.5)
EVIDENCE_AGAINST_A_PROGRAM = Deadline(AfterAbsence.WAITS, 1)
"""The others may be failing alike, and the coordinator's process lingers before it exits."""
EVIDENCE_WITHOUT_A_CULPRIT = Deadline(AfterAbsence.WAITS, 2)
EXIT_REASON = Deadline(AfterAbsence.WAITS, 30)
"""How long to wait for a pod's status to say why its container has ended."""
STOP = Deadline(AfterAbsence.STARTS_OVER, SILENCE.seconds)
"""It follows the grace period. The order to stop may not have been sent before the operator went away."""
BACK_OFF = Deadline(AfterAbsence.FIRES)
AVOIDANCE = Deadline(AfterAbsence.FIRES)

# Runs with a selector.
MAKING_WAY = Deadline(AfterAbsence.FIRES, 10)
"""For this long, a system that has stopped its runtimes for a Fresh run has that run to itself."""
READY_SOON = Deadline(AfterAbsence.FIRES, 60)
"""For this long, a run waits for a free system that is being checked, and preempts no other run."""
WAKING = Deadline(AfterAbsence.FIRES, 300)
"""For this long, a run waits for a free system that is coming up, and wakes no other system."""
RESTART_IN_PLACE = Deadline(AfterAbsence.STARTS_OVER, 60)
"""For this long, a run waits for its own healthy system, where its files and its compiled code are."""
RECOVERY_IN_PLACE = Deadline(AfterAbsence.STARTS_OVER, 15)
"""For this long, a run waits for its own system after that has failed."""

# Runs and status.
RUN_TIMEOUT = Deadline(AfterAbsence.WAITS)
QUEUE_TIMEOUT = Deadline(AfterAbsence.WAITS)
RUN_EXPIRY = Deadline(AfterAbsence.FIRES)
WORKING_ALONE = Deadline(AfterAbsence.FIRES, 120)
"""After this long, a run warns that some of its workers go on while the others have finished."""
POD_GRACE = Deadline(AfterAbsence.WAITS)
PROGRESS = Deadline(AfterAbsence.FIRES)
CHECKPOINT_NEWS = Deadline(AfterAbsence.FIRES, 5)
RUN_PROGRESS = Deadline(AfterAbsence.FIRES, 30)
REPORTED_NUMBERS = Deadline(AfterAbsence.FIRES, 10)
OTHER_HOSTS = Deadline(AfterAbsence.FIRES, 3)
ARRAY_NAMES = Deadline(AfterAbsence.FIRES, 30)
"""How long a difference between replicas waits for the reports that say in which array it is."""
TIEBREAK = Deadline(AfterAbsence.FIRES, 180)
"""How long it waits for a sample of the hosts that left its call out, if only they can say who is wrong."""
COMPARISON = Deadline(AfterAbsence.FIRES, 15)


class Deadlines:
    def __init__(self, now: float, listening_since: float = 0, agents_missing: bool = False) -> None:
        """`agents_missing` says that some running agent has not reported since `listening_since`."""
        self._now = now
        self._listening_since = listening_since
        self._informed_at = listening_since + RECONNECT_SECONDS if agents_missing else 0
        self.agents_are_back = now >= self._informed_at
        self.next_at: float | None = None if self.agents_are_back else self._informed_at
        """The earliest of the deadlines that were asked about and have not passed: when to look again."""

    def passed(self, deadline: Deadline, since: float, plus: float = 0) -> bool:
        if deadline.after_absence is AfterAbsence.STARTS_OVER:
            since = max(since, self._listening_since)
        time = since + deadline.seconds + plus
        if deadline.after_absence is not AfterAbsence.FIRES:
            time = max(time, self._informed_at)
        if self._now < time:
            self.look_again_at(time)
        return self._now >= time

    def look_again_at(self, time: float) -> None:
        self.next_at = min(self.next_at or time, time)
