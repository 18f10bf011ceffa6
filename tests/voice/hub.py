"""A model hub on loopback that serves one folder as the default model. It is also an HTTP or SOCKS5 proxy to
itself, whatever address it is asked for."""

import contextlib
import hashlib
import json
import socket
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

REPOSITORY = "Systran/faster-whisper-small"
COMMIT = "1" * 40


class Hub(ThreadingHTTPServer):
    daemon_threads = True

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), Handler)
        self.files = {path.name: path.read_bytes() for path in folder.iterdir()}
        self.address = f"127.0.0.1:{self.server_port}"
        self.requests = []
        self.is_half_sent = threading.Event()
        self.may_finish = threading.Event()  # Clear it to hold the weights' download half way.
        self.may_finish.set()
        threading.Thread(target=self.serve_forever, daemon=True).start()


class Handler(BaseHTTPRequestHandler):
    def handle(self):
        with contextlib.suppress(OSError):
            if self.request.recv(1, socket.MSG_PEEK) == b"\x05":
                self.request.recv(64)
                self.request.sendall(b"\x05\x00")
                self.request.recv(512)
                self.request.sendall(b"\x05\x00\x00\x01" + bytes(6))
            super().handle()

    def do_GET(self):
        path, files = urlsplit(self.path).path, self.server.files
        self.server.requests.append(path)
        name = path.rpartition("/")[2]
        if REPOSITORY not in path:
            self.answer(404, b"", **{"X-Error-Code": "RepoNotFound"})
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": name, "size": len(data), "oid": etag(name)}
                for name, data in files.items()
            ]
            self.answer(200, json.dumps(tree).encode())
        elif "/resolve/" in path:
            self.answer(200, files[name], **{"X-Repo-Commit": COMMIT, "ETag": f'"{etag(name)}"'})
        else:
            siblings = [{"rfilename": name} for name in files]
            self.answer(200, json.dumps({"id": REPOSITORY, "sha": COMMIT, "siblings": siblings}).encode())

    do_HEAD = do_GET

    def answer(self, status, body, **headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": str(len(body))}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body[: len(body) // 2])
            if self.path.endswith("model.bin"):
                self.server.is_half_sent.set()
                self.server.may_finish.wait()
            self.wfile.write(body[len(body) // 2 :])

    def log_message(self, *arguments):
        pass


def etag(name):
    return hashlib.sha1(name.encode()).hexdigest()
