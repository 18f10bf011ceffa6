"""Latency with the store on PostgreSQL, beside SQLite, and the round trips that a prompt takes."""

import contextlib
import socket
import threading
import time

from bench.report import against, median, row, spread
from bench.rig import cpu_s, rig

_ROUNDS = 10
_SAMPLES = 50  # In a round.
_COUNTED = 30
_SETTLE_S = 0.2  # Enough for a turn's end to be recorded.
_SYNC = b"S\0\0\0\4"  # The last message that a client sends before it waits.


def postgres() -> None:
    from tests.support.postgres import PostgresServer, create_database  # Only this part needs psycopg.

    with contextlib.closing(PostgresServer(is_durable=True)) as server:
        _compare(create_database(server.start().url))
        with contextlib.closing(_TripCounter(server.port)) as counter:
            url = create_database(server.url).replace(f":{server.port}/", f":{counter.port}/")
            _count_trips(url, counter)


def _compare(url: str) -> None:
    with rig() as local, rig() as shared:
        shared.configure(store=url)
        times: dict[str, list[float]] = {"SQLite": [], "PostgreSQL": []}
        for each in (local, shared):
            each.serve(1)
            each.latencies(20)
        before_s = [cpu_s(each.leader.pid) for each in (local, shared)]
        for _ in range(_ROUNDS):
            for found, source in zip(times.values(), (local, shared), strict=True):
                # The gap is longer than in `latency`, since the last turn's writes take longer to end.
                found += [time.sleep(_SETTLE_S / 2) or source.latency() for _ in range(_SAMPLES)]
        used_s = [cpu_s(each.leader.pid) - s for each, s in zip((local, shared), before_s, strict=True)]
    ratio = median(times["PostgreSQL"]) / median(times["SQLite"])
    row("Update to handler, on SQLite", spread(times["SQLite"]))
    row("Update to handler, on PostgreSQL", spread(times["PostgreSQL"]), against(ratio, 3, "× SQLite"))
    for name, each_s in zip(times, used_s, strict=True):
        row(f"The leader's CPU for a prompt, on {name}", f"{each_s / _ROUNDS / _SAMPLES * 1000:.1f} ms")


def _count_trips(url: str, counter: "_TripCounter") -> None:
    with rig() as shared:
        shared.configure(store=url)
        shared.serve(1)
        shared.latencies(5)
        time.sleep(1)
        to_handler, in_all = [], []
        for _ in range(_COUNTED):
            before = counter.trips
            shared.latency()
            to_handler.append(counter.trips - before)
            time.sleep(_SETTLE_S)
            in_all.append(counter.trips - before)
        time.sleep(2)
        before = counter.trips
        time.sleep(5)
        idle = (counter.trips - before) / 5
    row("Round trips until the handler starts", f"{median(to_handler):.0f}")
    row("Round trips for the whole turn", f"{median(in_all):.0f}")
    row("Round trips while idle", f"{idle:.1f} a second")


class _TripCounter:
    """Relays connections to the server, and counts how often its clients wait for it."""

    def __init__(self, server_port: int) -> None:
        self.trips = 0
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port = self._listener.getsockname()[1]
        threading.Thread(target=self._accept, args=(server_port,), daemon=True).start()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self, server_port: int) -> None:
        with contextlib.suppress(OSError):
            while True:
                ends = self._listener.accept()[0], socket.create_connection(("127.0.0.1", server_port))
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=self._relay, args=pair, daemon=True).start()

    def _relay(self, source: socket.socket, target: socket.socket) -> None:
        with contextlib.suppress(OSError), source:
            target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(65536):
                self.trips += data.endswith(_SYNC)
                target.sendall(data)
            target.shutdown(socket.SHUT_WR)
