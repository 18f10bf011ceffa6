"""Reports the supervisor's health to systemd."""

import asyncio
import contextlib
import os
import socket

_VARIABLES = ("NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID")


class SystemdNotifier:
    """Owns systemd's notify socket and watchdog. Outside systemd it does nothing.

    It removes their variables from the environment, so that no child process reports in the service's name.
    """

    def __init__(self) -> None:
        self.variables = {name: os.environ.pop(name) for name in _VARIABLES if name in os.environ}
        self._address = self.variables.get("NOTIFY_SOCKET", "")
        watchdog_us = self.variables.get("WATCHDOG_USEC", "")
        self._interval_s = int(watchdog_us) / 3e6 if watchdog_us.isdecimal() else 0  # A third of the timeout.

    def notify(self, state: str) -> None:
        if self._address:
            with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as sender, contextlib.suppress(OSError):
                sender.setblocking(False)
                sender.sendto(
                    state.encode(), "\0" + self._address[1:] if self._address[0] == "@" else self._address
                )

    async def feed_watchdog(self) -> None:
        while self._interval_s:
            self.notify("WATCHDOG=1")
            await asyncio.sleep(self._interval_s)
