"""What is kept of runs: their logs, their output and what they wrote in their own folders."""
