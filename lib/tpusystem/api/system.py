"""The TPUSystem resource."""

from tpusystem.api.common import Metadata, Model
from tpusystem.api.system_spec import SystemSpec
from tpusystem.api.system_status import SystemStatus

KIND = "TPUSystem"
PLURAL = "tpusystems"


class TPUSystem(Model):
    """One or more TPU slices, brought up, verified and used as a single JAX world."""

    metadata: Metadata
    spec: SystemSpec
    status: SystemStatus = SystemStatus()
