"""A command on a terminal of its own, as a person would use it."""

import fcntl
import os
import select
import struct
import subprocess
import termios

from tests.cluster.tenant import until


class Terminal:
    def __init__(self, tenant, *arguments, **options):
        self.screen, self._patience = "", tenant.patience
        self._master, slave = os.openpty()
        self.resize(30, 100)
        self.modes_at_first = self.modes()
        inherited = tenant.sandbox.environment()
        variables = {name: inherited[name] for name in inherited.keys() - {"LINES", "COLUMNS"}}
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
        self.process = subprocess.Popen(tenant.tpu_command(*arguments), env=variables, **streams, **options)
        os.close(slave)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self._master)

    def modes(self):
        return termios.tcgetattr(self._master)

    def resize(self, rows, columns):
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHxxxx", rows, columns))

    def type(self, text):
        os.write(self._master, text.encode())

    def expect(self, text, count=1):
        until(lambda: self.read().count(text) >= count, lambda: self.screen, self._patience)

    def exit_code(self):
        until(lambda: (self.read(), self.process.poll())[1] is not None, lambda: self.screen, self._patience)
        self.read()
        return self.process.returncode

    def read(self):
        try:
            while select.select([self._master], [], [], 0)[0]:
                self.screen += os.read(self._master, 1 << 16).decode(errors="replace")
        except OSError:
            pass  # The command has closed it.
        return self.screen
