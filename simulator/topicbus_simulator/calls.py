"""The bounded log of Bot API requests."""

import time

from topicbus_simulator import limits
from topicbus_simulator.frozen import Json
from topicbus_simulator.records import Call


class CallLog:
    """Holds the most recent calls. `open` logs one as it arrives, and `close` adds its outcome."""

    def __init__(self) -> None:
        self._calls: dict[int, Call] = {}
        self._count = 0

    def open(self, method: str, params: Json) -> int:
        self._count += 1
        self._calls[self._count] = Call(method, params, time.monotonic())
        self._calls.pop(self._count - limits.CALLS, None)
        return self._count

    def close(self, number: int, status: int, error: str | None = None) -> None:
        if call := self._calls.get(number):
            self._calls[number] = Call(call.method, call.params, call.at, status, error)

    def all(self) -> list[Call]:
        return list(self._calls.values())

    def clear(self) -> None:
        self._calls.clear()
