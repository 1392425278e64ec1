"""A script that prints libtpu's metrics, a JSON line each. It imports nothing of ours.

libtpu's SDK asks the process that holds the chips, and opens none itself.
"""

import contextlib
import importlib
import json
import os
import resource
import sys


def main(names: list[str]) -> None:
    # Some releases of the SDK crash as they are imported.
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    sdk = importlib.import_module("libtpu.sdk")
    # The second is its name in early releases.
    monitoring = getattr(sdk, "tpumonitoring", None) or sdk.monitoring
    for name in names:
        with contextlib.suppress(Exception):
            values = [float(value) for value in monitoring.get_metric(name).data()]
            print(f"\n{json.dumps([name, values])}", flush=True)
    # libtpu's threads must not delay the end.
    os._exit(0)


if __name__ == "__main__":
    main(sys.argv[1:])
