"""A system's runs: their queue, their attempts, their outputs and their status."""
