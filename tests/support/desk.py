"""`topicbus desk` in a pseudo-terminal, and a scripted agent that passes for Claude."""

import fcntl
import os
import pty
import re
import select
import shlex
import struct
import sys
import termios
import threading

import psutil

from tests.support.cluster import SCRIPTED, SUPPORT, TOPICBUS, wait_for

_ESCAPE = re.compile(r"\x1b(\[[0-9;?<>= ]*[a-zA-Z]|\][^\x07\x1b]*(\x07|\x1b\\)|.)")
# What a full-screen program asks its terminal before it draws: the cursor's place, and what terminal it is.
_ANSWERS = {b"\x1b[6n": b"\x1b[1;1R", b"\x1b[c": b"\x1b[?62c"}


def install_scripted_claude(cluster):
    """Puts scripted_agent.py on PATH as `claude-agent-acp`, and scripted_terminal.py as `claude`."""
    directory = cluster.root / "bin"
    directory.mkdir()
    (directory / "claude-agent-acp").write_text(f"#!/bin/sh\nexec {SCRIPTED}\n")
    (directory / "claude").write_text(
        f"#!{sys.executable} -S\n{(SUPPORT / 'scripted_terminal.py').read_text()}"
    )
    for program in directory.iterdir():
        program.chmod(0o755)
    cluster.env["PATH"] = f"{directory}:{os.path.dirname(TOPICBUS)}:/usr/bin:/bin"


class DeskTerminal:
    """Runs `topicbus desk` with these arguments, or else a shell's `line` with a controlling terminal."""

    def __init__(self, cluster, *arguments, line=None, **env):
        self._ours, self._theirs = pty.openpty()
        fcntl.ioctl(self._ours, termios.TIOCSWINSZ, struct.pack("HHHH", 50, 160, 0, 0))
        self._settings = termios.tcgetattr(self._theirs)
        self._written = bytearray()
        self._is_open = True
        command = [TOPICBUS, "desk", *arguments]
        if line is not None:  # A session's leader gets the first terminal that it opens.
            command = ["/bin/sh", "-c", f"exec <>{shlex.quote(os.ttyname(self._theirs))}; {line}"]
        self.popen = cluster.popen(
            command,
            env=cluster.env | {"TERM": "xterm-256color"} | env,
            cwd=cluster.root,
            **dict.fromkeys(("stdin", "stdout", "stderr"), self._theirs),
        )
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.popen.kill()
        self.popen.wait()
        self._is_open = False
        self._reader.join()
        os.close(self._ours), os.close(self._theirs)

    @property
    def written(self):
        return self._written.decode(errors="replace")

    @property
    def text(self):
        """Without escapes or spaces, since a full-screen program may move the cursor in place of a space."""
        return "".join(_ESCAPE.sub("", self.written).split())

    @property
    def processes(self):
        """The command, and all below it."""
        command = psutil.Process(self.popen.pid)
        return [command, *command.children(recursive=True)]

    @property
    def is_as_it_was(self):
        return termios.tcgetattr(self._theirs) == self._settings

    def shows(self, words):
        wait_for(
            lambda: "".join(words.split()) in self.text,
            expected=f"{words!r} on the screen",
            found=lambda: f"The screen ends with {self.text[-2000:]!r}.",
        )

    def press(self, keys):
        os.write(self._ours, keys.encode())

    def enter(self, line, *, then=None):
        self.press(f"{line}\r")
        if then:
            self.shows(then)

    def status(self):
        return self.popen.wait(30)

    def _read(self):
        while self._is_open:
            if select.select([self._ours], [], [], 0.02)[0]:
                self._written += (chunk := os.read(self._ours, 65536))
                for question, answer in _ANSWERS.items():
                    if question in chunk:
                        os.write(self._ours, answer)
