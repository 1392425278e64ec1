"""The trainer imports this before its packages, so that those are timed."""

import sys

from benchmarks.workload import Host

host = Host(sys.argv[1])
host.stamp("started")
