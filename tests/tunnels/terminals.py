"""A command on a real pty, as someone at a terminal would run it."""

import fcntl
import os
import re
import select
import struct
import subprocess
import termios
from contextlib import suppress

from tests.waiting import wait_until

PROMPT = "ready> "


def plain_shell(folder):
    """Variables under which a job's shell is bash with a known prompt, and reads no one's files."""
    shell = folder / "bash"
    shell.write_text(f'#!/bin/sh\nPS1="{PROMPT}" exec bash --norc "$@"\n')
    shell.chmod(0o755)
    return {"SHELL": str(shell), "TERM": "dumb"}


class Screen:
    def __init__(self, command, env, cwd=None, rows=30, columns=100):
        self.master, slave = os.openpty()
        self.resize(rows, columns)
        self.process = subprocess.Popen(
            ["setsid", "--ctty", *map(str, command)],
            env=env,
            cwd=cwd,
            stdin=slave,
            stdout=slave,
            stderr=slave,
        )
        os.close(slave)
        self.text, self._read_to = "", 0

    def resize(self, rows, columns):
        fcntl.ioctl(self.master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def type(self, keys):
        os.write(self.master, keys.encode())

    def see(self, pattern):
        """Wait for it in what has not been matched yet, and return the match."""

        def found():
            self._take(0.05)
            return re.compile(pattern).search(self.text, self._read_to)

        try:
            match = wait_until(found)
        except AssertionError:
            raise AssertionError(f"No {pattern!r} in:\n{self.text}") from None
        self._read_to = match.end()
        return match

    def status(self):
        wait_until(lambda: self._take(0.05) or self.process.poll() is not None)
        self._take(0)
        return self.process.returncode

    def _take(self, seconds):
        with suppress(OSError):  # the command has ended
            while select.select([self.master], [], [], seconds)[0]:
                self.text += os.read(self.master, 65536).decode(errors="replace")
                seconds = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.master)
