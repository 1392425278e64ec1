"""Notes how this process ends, because a wrapper may hide its exit code."""
