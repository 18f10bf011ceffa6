"""Reads a `Patch` from stdin, and writes its page to stdout."""

import sys

import msgspec

from topicbus_leader.render.diff_page.page import make_page
from topicbus_protocol.items import Patch

if __name__ == "__main__":
    patch = msgspec.msgpack.decode(sys.stdin.buffer.read(), type=Patch)
    sys.stdout.buffer.write(make_page(patch.title, patch.text).encode())
