"""The sockets through which a host calls Telegram. A cut link closes none, and no error tells of it."""

import math
import socket
import struct

from aiohttp import AddrInfoType

_SHORTEST_SILENCE_S = 2


def open_socket(address: AddrInfoType, lease_s: float) -> socket.socket:
    """Makes a socket that fails after one lease of silence, and that sends nothing once it is closed."""
    made = socket.socket(*address[:3])
    # After a plain close the kernel keeps sending, so a call could arrive when another host leads.
    made.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    # A long poll is silent anyway, so only the kernel's probes tell it from a dead link.
    made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    silence_s = min(max(math.ceil(lease_s), _SHORTEST_SILENCE_S), 60)
    idle_s = silence_s // 2
    options = {
        "TCP_KEEPIDLE": idle_s,
        "TCP_KEEPALIVE": idle_s,  # The same on macOS.
        "TCP_KEEPINTVL": 1,
        "TCP_KEEPCNT": silence_s - idle_s,
        "TCP_USER_TIMEOUT": silence_s * 1000,  # For bytes that were sent. Only Linux has it.
    }
    for name, value in options.items():
        if hasattr(socket, name):
            made.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return made
