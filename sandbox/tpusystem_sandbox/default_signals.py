"""A script that resets all ignored and blocked signals, and then execs the command in its arguments.

Those settings survive exec: a shell starts `make test &` with SIGINT ignored, and each container would
inherit that. Popen's `preexec_fn` could undo it too, but is unsafe in a caller that has threads.
"""

import os
import signal
import sys

if __name__ == "__main__":
    for number in signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}:
        signal.signal(number, signal.SIG_DFL)
    signal.pthread_sigmask(signal.SIG_SETMASK, [])
    os.execvp(sys.argv[1], sys.argv[1:])
