"""A clean exit when the terminal is closed, after which every write to it fails."""

import atexit
import errno
import os
import signal
import sys
import termios


def stop_on_hangup() -> None:
    """Makes SIGHUP do what SIGTERM does, unless it is ignored, as under `nohup`."""
    atexit.register(_drop_unwritable_output)
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:
        signal.signal(signal.SIGHUP, _on_hangup)


def _on_hangup(*_: object) -> None:
    signal.signal(signal.SIGHUP, signal.SIG_IGN)  # The shell sends one, and the kernel another.
    leave_closed_terminal()
    signal.raise_signal(signal.SIGTERM)


def leave_closed_terminal() -> None:
    """Points stdout and stderr at /dev/null, if they were a terminal that has since been closed."""
    for descriptor in (1, 2):
        try:
            termios.tcgetattr(descriptor)
        except termios.error as error:
            if error.args[0] in (errno.EIO, errno.ENXIO):
                _discard(descriptor)


def _drop_unwritable_output() -> None:
    """Runs at exit, since Python turns a clean exit into status 120 if its last flush fails."""
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        try:
            stream.flush()
        except OSError:
            _discard(stream.fileno())
        except ValueError:  # The program has closed it.
            pass


def _discard(descriptor: int) -> None:
    with open(os.devnull, "wb") as nothing:
        os.dup2(nothing.fileno(), descriptor)
