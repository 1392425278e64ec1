"""The TPUSystem resource."""

from tpusystem.api.common import Metadata, Model
from tpusystem.api.system_spec import SystemSpec
from tpusystem.api.system_status import SystemStatus

KIND = "TPUSystem"
PLURAL = "tpusystems"


class TPUSystem(Model):
    """One or more TPU slices that are started and checked together, and run one JAX program at a time."""

    metadata: Metadata
    spec: SystemSpec
    status: SystemStatus = SystemStatus()
