"""Which operating system the client runs on. Workers always run Linux.

Tests set these flags, because changing `sys.platform` would break the standard library. Code that uses
Unix's own modules tests `sys.platform` as well, because mypy understands only that.
"""

import sys

WINDOWS = sys.platform == "win32"
MACOS = sys.platform == "darwin"
