"""The runtime, which opens and checks the chips and may become a Warm run, and its fork server."""
