"""A command in a pseudo-terminal."""

import os
import pty
import select
import subprocess

from tests.support.cluster import TOPICBUS, wait_for


class Terminal:
    def __init__(self, cluster, *arguments):
        self._ours, self._theirs = pty.openpty()
        self._written = bytearray()
        self.popen = subprocess.Popen(
            [TOPICBUS, *arguments],
            env=cluster.env | {"TERM": "xterm"},
            start_new_session=True,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
        )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.popen.kill()
        self.popen.wait()
        os.close(self._ours), os.close(self._theirs)

    @property
    def screen(self):
        """All that it has written, escapes included."""
        while select.select([self._ours], [], [], 0)[0]:
            self._written += os.read(self._ours, 65536)
        return self._written.decode(errors="replace")

    def shows(self, words, times=1):
        wait_for(
            lambda: self.screen.count(words) >= times,
            expected=f"{words!r} on the screen" + f", {times} times" * (times > 1),
            found=lambda: f"The screen ends with {self.screen[-2000:]!r}.",
        )

    def enter(self, line):
        os.write(self._ours, f"{line}\n".encode())
