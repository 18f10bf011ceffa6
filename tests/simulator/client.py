"""A bare HTTP client for the simulator, a clock that tests move, and waiting for a condition."""

import json
from dataclasses import dataclass
from http.client import HTTPConnection
from urllib.parse import urlsplit

from topicbus import testing


class Clock:
    def __init__(self):
        self.now = 1_800_000_000.0

    def __call__(self):
        return self.now

    def advance(self, seconds):
        self.now += seconds


def wait_for(condition):
    return testing.wait_for(condition, 60, 0.005)


@dataclass
class Reply:
    status: int
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)

    @property
    def result(self):
        assert self.status == 200, self.body
        return self.json["result"]

    @property
    def error(self):
        assert self.json["ok"] is False
        assert self.json["error_code"] == self.status
        return self.status, self.json["description"]


class Pending:
    """A request that has been sent. Nothing is read until `reply`."""

    def __init__(self, url, body=None, headers=None):
        parts = urlsplit(url)
        self._connection = HTTPConnection(parts.netloc, timeout=60)
        path = url.removeprefix(f"http://{parts.netloc}")
        self._connection.request("GET" if body is None else "POST", path, body, headers or {})

    def reply(self):
        try:
            response = self._connection.getresponse()
            return Reply(response.status, dict(response.headers), response.read())
        finally:
            self.close()

    def close(self):
        self._connection.close()


def fetch(url, body=None, headers=None):
    return Pending(url, body, headers).reply()


class Api:
    def __init__(self, sim):
        self._sim = sim

    def __call__(self, method, **params):
        return self.begin(method, **params).reply().result

    def url(self, method):
        return f"{self._sim.api_url}/bot{self._sim.token}/{method}"

    def begin(self, method, **params):
        return Pending(self.url(method), json.dumps(params), {"Content-Type": "application/json"})

    def arrived(self, method, **params):
        """Begin a call, and return once the simulator has it."""
        before = len(self._sim.calls(method))
        pending = self.begin(method, **params)
        wait_for(lambda: len(self._sim.calls(method)) > before)
        return pending

    def error(self, method, **params):
        return self.begin(method, **params).reply().error

    def refusal(self, method, **params):
        """The reason in a 400."""
        status, description = self.error(method, **params)
        assert (status, description[:13]) == (400, "Bad Request: ")
        return description[13:]

    def send(self, text="hello", **params):
        return self("sendMessage", **{"chat_id": self._sim.owner.id, "text": text, **params})

    def drain(self):
        """Every pending update, confirmed."""
        updates = self("getUpdates") if self._sim.pending_updates() else []
        if updates:
            self("getUpdates", offset=updates[-1]["update_id"] + 1)
        return updates


def keyboard(*labels):
    return {"inline_keyboard": [[{"text": label, "callback_data": label.lower()} for label in labels]]}
