"""Runs where libtpu is and no chip: writes down the error, in the form that the runtime gives it."""

import json
import sys
from pathlib import Path

import jax

try:
    outcome = {"devices": str(jax.local_devices())}
except Exception as error:
    outcome = {"error": f"{type(error).__name__}: {error}"}
Path(sys.argv[1]).write_text(json.dumps(outcome))
