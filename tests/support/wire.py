"""A bus peer written from docs/reference/protocol.md alone. It can also misbehave."""

import hmac
import os
import struct

import msgspec
import zmq


def mac(key, frames):
    return hmac.digest(key, b"".join(struct.pack(">Q", len(frame)) + frame for frame in frames), "sha256")


def hkdf(key, salt, info):
    secret = hmac.digest(salt, key, "sha256")
    first = hmac.digest(secret, info + b"\x01", "sha256")
    return first, hmac.digest(secret, first + info + b"\x02", "sha256")


class Wire:
    def __init__(self, home):
        self.key = bytes.fromhex(home.bus_key.read_text())
        self.socket = zmq.Context.instance().socket(zmq.DEALER)
        self.socket.setsockopt(zmq.LINGER, 0)
        self.socket.setsockopt(zmq.RCVTIMEO, 30_000)
        self.socket.setsockopt(zmq.RECONNECT_IVL, -1)
        self.socket.connect(f"ipc://{home.socket}")
        self.generation = self.counter = 0

    def hello(self, key=None, versions=(1, 1)):
        """Returns the reason if it is refused."""
        frames = [b"hello", struct.pack(">HH", *versions), os.urandom(32)]
        self.socket.send_multipart([*frames, mac(key or self.key, frames)])
        reply = self.socket.recv_multipart()
        if reply[0] == b"refused":
            return reply[1].decode()
        self.to_leader, self.to_client = hkdf(self.key, frames[2] + reply[2], b"topicbus keys")
        assert reply[0] == b"challenge" and reply[3] == mac(self.to_client, reply[:3])
        _, self.epoch = struct.unpack(">HQ", reply[1])
        return None

    def seal(self, message, epoch=None, generation=None):
        self.counter += 1
        numbers = (epoch or self.epoch, self.generation if generation is None else generation, self.counter)
        body = message if isinstance(message, bytes) else msgspec.msgpack.encode(message)
        frames = [b"envelope", struct.pack(">QQQ", *numbers), body]
        return [*frames, mac(self.to_leader, frames)]

    def send(self, message, **numbers):
        self.socket.send_multipart(self.seal(message, **numbers))

    def receive(self):
        while True:
            frames = self.socket.recv_multipart()
            if frames[0] == b"refused":
                return {"kind": "refused", "reason": frames[1].decode()}
            assert frames[3] == mac(self.to_client, frames[:3])
            if (message := msgspec.msgpack.decode(frames[2]))["kind"] != "pong":
                return message

    def register(self, name, **changes):
        assert self.hello() is None
        birth = {"host": "elsewhere", "boot": "b", "namespace": "", "pid": 7, "started_s": 1.0}
        position = {
            "journal_id": "j1",
            "store_id": "",
            "delivery_cursor": 0,
            "report_acked": 0,
            "report_head": 0,
        }
        request = {"kind": "register", "build": "wire", "capabilities": ["turns", "telepathy"], "novelty": 1}
        request |= {
            "path": f"/srv/{name}",
            "name": name,
            "project_root": "/srv",
            "birth": birth,
            "position": position,
        }
        self.send(request | changes)
        reply = self.receive()
        self.generation = reply.get("generation", 0)
        return reply
