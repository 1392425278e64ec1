"""Commands that create, show and stop systems."""
