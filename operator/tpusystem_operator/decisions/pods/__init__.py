"""Which pods a system should have, and on which pools."""
