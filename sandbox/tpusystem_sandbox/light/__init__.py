"""Light workers: thousands of agents in one process, real up to the runtime, which is a script."""
