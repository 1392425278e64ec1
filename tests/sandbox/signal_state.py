"""Shows which signals a new process finds blocked or ignored."""

import signal

SHOW_SIGNALS = ["grep", "-E", "^Sig(Blk|Ign)", "/proc/self/status"]
NO_SIGNALS = {"SigBlk:": [], "SigIgn:": []}


def signals_in(shown):
    """Leaves out the two that glibc reserves: under make they are ignored, and no program can use them."""
    masks = dict(map(str.split, shown.splitlines()))
    numbers = sorted(signal.valid_signals())
    return {name: [n for n in numbers if int(mask, 16) >> (n - 1) & 1] for name, mask in masks.items()}
