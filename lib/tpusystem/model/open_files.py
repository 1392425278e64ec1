"""The limit on open files, which containerd 2 leaves at 1,024: too few for a connection to each host."""

import resource

# Some programs try to close every descriptor that the limit allows.
_MOST = 1 << 20


def raise_limit() -> None:
    """Raises the limit for this process and its children."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, _MOST)), hard))
