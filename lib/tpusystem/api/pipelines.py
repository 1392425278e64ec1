"""What status says of the runs that a run comes after."""

from tpusystem.api.common import Model
from tpusystem.api.resuming import RunReference

MOST_PREDECESSORS = 1024


class Predecessor(Model):
    name: str
    """As `spec.after` has it. It is also the name of its folder in `TPUSYSTEM_INPUT_DIR`."""
    run: RunReference | None = None
    """The run of that name, or the latest one that has resumed it. Absent until there is one."""
    succeeded: bool = False
    """True for all of them at once, when the last has succeeded."""
    in_storage: bool = False
    """True when its outputs are in storage."""
    output_workers: str | None = None
    """Otherwise, the workers on whose disks it left some."""
