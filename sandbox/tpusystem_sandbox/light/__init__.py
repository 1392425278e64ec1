"""Light workers: thousands of real agents in one process, each with a script in place of its runtime."""
