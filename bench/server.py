"""The least Bot API server that a bot can run against, so that its own cost hides little.

It is driven over stdin: each line is a JSON list [thread ids, count, text], and makes that many updates
available, dealt out over those topics. A {} in the text becomes the monotonic time at which they were.
"""

import asyncio
import itertools
import json
import re
import sys
import time
from collections import deque
from urllib.parse import parse_qsl

OWNER = 7
TOKEN = "123456:bench"
_BOT = {"id": 123456, "is_bot": True, "first_name": "b", "username": "bench_bot", "has_topics_enabled": True}
_UPDATE = (
    b'{"update_id":%d,"message":{"message_id":%d,"from":{"id":7,"is_bot":false,"first_name":"A"},'
    b'"chat":{"id":7,"type":"private"},"date":%d,"message_thread_id":%d,"is_topic_message":true,"text":"%s"}}'
)
_REPLY = b"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: %d\r\n\r\n%s"

pending: deque[tuple[int, bytes]] = deque()
waiting: list["Http"] = []
numbers = itertools.count(1)


class Http(asyncio.Protocol):
    def connection_made(self, transport):
        self.transport, self.data, self.timer = transport, b"", None

    def connection_lost(self, error):
        self.stop_waiting()

    def data_received(self, data):
        self.data += data
        head, found, body = self.data.partition(b"\r\n\r\n")
        if found and len(body) >= int(head.lower().partition(b"content-length:")[2].split(b"\r")[0] or 0):
            self.data = b""
            self.call(head.split(b" ", 2)[1].rpartition(b"/")[2].decode(), parse(body))

    def call(self, method, params):
        if method == "getUpdates":
            while pending and pending[0][0] < int(params.get("offset", 0)):
                pending.popleft()
            if pending or not int(params.get("timeout", 0)):
                self.send_updates()
            else:
                waiting.append(self)
                self.timer = asyncio.get_running_loop().call_later(int(params["timeout"]), self.send_updates)
            return
        result = {"getMe": _BOT, "createForumTopic": {"message_thread_id": (number := next(numbers))}}.get(
            method, True
        )
        if method in ("sendMessage", "sendDocument"):
            result = {"message_id": number, "message_thread_id": params.get("message_thread_id")}
        self.reply(json.dumps(result).encode())

    def send_updates(self):
        self.stop_waiting()
        self.reply(b"[%s]" % b",".join(update for _, update in itertools.islice(pending, 100)))

    def stop_waiting(self):
        if self in waiting:
            waiting.remove(self)
            self.timer.cancel()

    def reply(self, result):
        body = b'{"ok":true,"result":%s}' % result
        self.transport.write(_REPLY % (len(body), body))


def parse(body):
    if body[:2] == b"--":  # An upload, of which only the topic matters.
        return {"message_thread_id": int(re.search(rb'"message_thread_id"\s+(\d+)', body)[1])}
    return json.loads(body) if body[:1] == b"{" else dict(parse_qsl(body.decode()))


def push():
    if not (line := sys.stdin.readline()):
        sys.exit()
    threads, count, text = json.loads(line)
    ids, date = list(itertools.islice(numbers, count)), time.time()
    words = text.format(time.monotonic()).encode()
    pending.extend(
        (n, _UPDATE % (n, n, date, thread, words)) for n, thread in zip(ids, itertools.cycle(threads))
    )
    available_at = time.monotonic()
    for poll in list(waiting):
        poll.send_updates()
    print(available_at, flush=True)


async def main():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(Http, "127.0.0.1", 0)
    print(server.sockets[0].getsockname()[1], flush=True)
    loop.add_reader(0, push)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main())
