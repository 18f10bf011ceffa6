"""What durability cannot go below: a synced commit in each of two processes, and a signed round trip."""

import itertools
import sqlite3
import sys
import time
from pathlib import Path

import msgspec
import zmq

from bench.rig import GAP_S, Rig
from topicbus_protocol.envelope import Channel

_UPDATE = "x" * 200


class End:
    def __init__(self, root: Path, name: str) -> None:
        self.db = sqlite3.connect(root / f"{name}.db", isolation_level=None)
        self.db.executescript("PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA fullfsync=ON")
        self.db.execute("CREATE TABLE items (seq INTEGER PRIMARY KEY, body TEXT)")
        self.channel = Channel(bytes(32), bytes(32), 1)
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.setsockopt(zmq.LINGER, 0)
        (self.socket.bind if name == "first" else self.socket.connect)(f"ipc://{root}/floor.sock")

    def commit(self, items: list[str]) -> None:
        self.db.execute("BEGIN IMMEDIATE")
        self.db.executemany("INSERT INTO items (body) VALUES (?)", zip(items))
        self.db.execute("COMMIT")

    def send(self, items: list[str]) -> None:
        self.socket.send_multipart(self.channel.seal(msgspec.msgpack.encode(items)))

    def receive(self) -> list[str]:
        return msgspec.msgpack.decode(self.channel.open(self.socket.recv_multipart())[1])


class Floor:
    def __init__(self, rig: Rig) -> None:
        self._end = End(rig.root, "first")
        rig.start([sys.executable, "-m", "bench.floor", str(rig.root)])
        self._trip(1)

    def latencies(self, count: int, gap_s: float = GAP_S) -> list[float]:
        return [time.sleep(gap_s) or self._trip(1) for _ in range(count)]

    def rate(self, count: int) -> float:
        return count / sum(self._trip(100) for _ in range(count // 100))

    def _trip(self, size: int) -> float:
        began, items = time.monotonic(), list(itertools.repeat(_UPDATE, size))
        self._end.commit(items)
        self._end.send(items)
        self._end.receive()
        return time.monotonic() - began


if __name__ == "__main__":
    second = End(Path(sys.argv[1]), "second")
    while True:
        second.commit(second.receive())
        second.send([])
