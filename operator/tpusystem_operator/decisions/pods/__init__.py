"""Which pods a system should have and on which pools, also after an edit, a failure or a shutdown."""
