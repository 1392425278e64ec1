"""What status says of runs that go on, one after another, under one name and in one output folder."""

from pydantic import Field

from tpusystem.api.common import Model


class RunReference(Model):
    name: str
    """The run's name."""
    uid: str
    """Its UID."""


class Resumes(Model):
    first: RunReference
    """The first of these runs. Its name is the `TPUSYSTEM_RUN_NAME` of them all."""
    number: int = Field(ge=1)
    """How many runs came before this one."""
    outputs_of: RunReference | None = None
    """The run in whose folder the outputs are. Absent if none of them has started."""
    in_storage: bool = False
    """True when that folder is in storage. Otherwise it is on the pods' disks."""
    ranks_with_files: str | None = None
    """A hexadecimal mask of the workers on whose disks that run left files."""
