"""TPUSystems: their specs, secrets, storage and workers."""
