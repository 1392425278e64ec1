"""The trainer imports this before its packages, so that those are timed."""

import sys
import time

from benchmarks.workload import WorkloadHost

host = WorkloadHost(sys.argv[1])
# It is written down later: no import that follows the writing of a file can be primed.
started = time.time()
