"""Commands that reach into the workers' pods."""
