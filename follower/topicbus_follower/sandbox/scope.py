"""Runs its arguments as a command that cannot connect to the machine's abstract Unix sockets.

Those belong to the network, which the sandbox shares, so no mount hides them. Landlock can, from Linux 6.12.
This file is run as a script, with nothing but the standard library.
"""

import ctypes
import os
import sys

_CREATE_RULESET, _RESTRICT_SELF = 444, 446  # Numbers of system calls.
_ASK_VERSION = 1
_FIRST_VERSION_WITH_SCOPES = 6
_ABSTRACT_SOCKETS = 1
_NO_NEW_PRIVILEGES = 38
_SIGPIPE, _SIGXFSZ = 13, 25  # The `signal` module would double this script's time.


def is_supported() -> bool:
    version: int = ctypes.CDLL(None).syscall(_CREATE_RULESET, None, ctypes.c_size_t(0), _ASK_VERSION)
    return version >= _FIRST_VERSION_WITH_SCOPES


def _run(command: list[str]) -> None:
    libc = ctypes.CDLL(None, use_errno=True)
    rules = (ctypes.c_uint64 * 3)(0, 0, _ABSTRACT_SOCKETS)
    ruleset = libc.syscall(_CREATE_RULESET, rules, ctypes.c_size_t(ctypes.sizeof(rules)), 0)
    on = map(ctypes.c_ulong, (1, 0, 0, 0))
    if ruleset < 0 or libc.prctl(_NO_NEW_PRIVILEGES, *on) or libc.syscall(_RESTRICT_SELF, ruleset, 0):
        sys.exit(f"Landlock failed: {os.strerror(ctypes.get_errno())}")
    for number in (_SIGPIPE, _SIGXFSZ):  # Python ignores these, and the command would inherit that.
        libc.signal(number, None)
    os.execv(command[0], command)


if __name__ == "__main__":
    _run(sys.argv[1:])
