"""A system's runs: their queue and their attempts."""
