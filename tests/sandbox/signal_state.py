"""A command that prints which signals it began with blocked and ignored, and what it prints for none."""

SHOW_SIGNALS = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
NO_SIGNALS = f"SigBlk:\t{0:016x}\nSigIgn:\t{0:016x}\n"
