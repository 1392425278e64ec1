"""`why`, `top` and `usage`."""
