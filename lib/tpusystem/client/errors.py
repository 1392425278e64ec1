"""What the client raises. Every message is one line that is fit to print."""

__all__ = [
    "AgentTooOld",
    "ClusterError",
    "ClusterWarning",
    "Conflict",
    "Forbidden",
    "Incomplete",
    "Malformed",
    "NotFound",
    "NotInstalled",
    "OutputsHeld",
    "PodIsGone",
    "RunFailed",
    "SystemFailed",
    "Unreachable",
    "WaitTimeout",
]


class ClusterError(Exception):
    """A request could not be carried out. This is the base class of the client's errors."""


class Unreachable(ClusterError):
    """The API server, or a node behind it, does not answer. Trying again may help."""


class NotInstalled(ClusterError):
    """The cluster lacks tpusystem's CRDs."""


class Forbidden(ClusterError):
    """The credentials are refused or lack a permission, or the kubeconfig's credential plugin failed."""


class NotFound(ClusterError):
    """There is no such system, run or file, or it was deleted during a wait."""


class PodIsGone(NotFound):
    """A worker's pod no longer exists."""


class Conflict(ClusterError):
    """The name is taken, or the resource is in a state that does not allow the request."""


class AgentTooOld(Conflict):
    """The system's pods were made by an earlier release, whose agent lacks what was asked for."""


class OutputsHeld(Conflict):
    """The request would destroy outputs that are only on a system's pods, and that nobody has fetched."""


class Incomplete(ClusterError):
    """A download fetched what it could, but something that was asked for is missing."""


class Malformed(ClusterError):
    """A stored resource holds a value that this client cannot read."""


class SystemFailed(ClusterError):
    """The system is Stalled, or it failed the checks that were asked for."""


class RunFailed(ClusterError):
    """The run failed or was cancelled."""


class WaitTimeout(ClusterError, TimeoutError):
    """A wait timed out. The message says what it was waiting for, and the cluster continues with that."""


class ClusterWarning(UserWarning):
    """The request was carried out, with an effect that may be unexpected."""
