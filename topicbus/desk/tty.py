"""Keeps the terminal usable when its program, or `topicbus desk` itself, is killed."""

import contextlib
import os
import signal
import sys
import termios

# What a full-screen program switches off when it quits in good order.
_SWITCH_OFF = (
    "\x1b[?2026l"  # Synchronised output.
    "\x1b[<99u"  # Extended keys, which each screen has its own stack of.
    "\x1b[?1047l"  # The alternate screen. Unlike 1049, this moves no cursor if it is off already.
    "\x1b[<99u\x1b[>4m"
    "\x1b[?1000l\x1b[?1002l\x1b[?1003l\x1b[?1006l\x1b[?1016l"  # The mouse.
    "\x1b[?1004l\x1b[?2004l\x1b[?2031l"  # Reports of focus, pastes and the theme.
    "\x1b[?1l\x1b>"  # Application keys.
    "\x1b[?7h\x1b[?25h\x1b[0m"  # Wrapping and the cursor come back on, and colours go.
    "\r\n\x1b[J"
)


class SavedTerminal:
    """Owns the terminal's settings from before the program ran."""

    def __init__(self) -> None:
        self._settings = termios.tcgetattr(0)

    def restore(self, *, was_killed: bool) -> None:
        earlier = signal.signal(signal.SIGTTOU, signal.SIG_IGN)  # A shell may have taken the terminal back.
        with contextlib.suppress(OSError, termios.error):  # It may have been closed.
            if was_killed:
                os.write(1, _SWITCH_OFF.encode())
            if not _is_in_background():  # Else the settings are the shell's own by now.
                # Half-typed words must not become a shell command, so unread input is dropped after a kill.
                if was_killed:
                    termios.tcflush(0, termios.TCIFLUSH)
                termios.tcsetattr(0, termios.TCSANOW, self._settings)
        signal.signal(signal.SIGTTOU, earlier)


def go_on_in_child() -> int:
    """Forks, and returns in the child, which can then clean up even after the command is killed.

    Returns a descriptor that becomes readable when the command is gone or told to stop. The parent only
    waits, and exits with the child's status. Call it before any thread is started.
    """
    lifeline, held = os.pipe()
    sys.stdout.flush()
    if (child := os.fork()) == 0:
        os.close(held)
        return lifeline
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, lambda *_: os.write(held, b"."))
    for number in (signal.SIGINT, signal.SIGQUIT):  # The terminal sends these to the child too.
        signal.signal(number, signal.SIG_IGN)
    saved = SavedTerminal()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status < 0:
        saved.restore(was_killed=True)
    os._exit(shell_status(status))


def shell_status(status: int) -> int:
    """Turns the negative status of a process that a signal killed into the one that a shell would give."""
    return status if status >= 0 else 128 - status


def _is_in_background() -> bool:
    try:
        return os.tcgetpgrp(0) != os.getpgrp()
    except OSError:  # It is not this process's controlling terminal, so no shell competes for it.
        return False
