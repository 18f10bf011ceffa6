"""Polls, sends and downloads all go through a proxy that is set."""

import contextlib
import select
import socket
import socketserver
import threading
from urllib.parse import urlsplit

import pytest


class Proxy(socketserver.BaseRequestHandler):
    """HTTP or SOCKS5. Whatever it is asked for, it connects to the simulator."""

    def handle(self):
        client = self.request
        if client.recv(1, socket.MSG_PEEK) == b"\x05":
            client.recv(64)
            client.sendall(b"\x05\x00")
            client.recv(512)
            client.sendall(b"\x05\x00\x00\x01" + bytes(6))
        with contextlib.suppress(OSError), socket.create_connection(self.server.target) as upstream:
            while True:
                source = select.select([client, upstream], [], [])[0][0]
                if not (data := source.recv(65536)):
                    return
                (upstream if source is client else client).sendall(data)


@pytest.mark.parametrize("scheme", ["http", "socks5"])
def test_everything_goes_through_the_proxy(cluster, scheme):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Proxy) as proxy, socket.socket() as deaf:
        proxy.daemon_threads = True
        proxy.target = ("127.0.0.1", urlsplit(cluster.sim.api_url).port)
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        deaf.bind(("127.0.0.1", 0))  # Nothing listens there, so only the proxy leads anywhere.
        cluster.configure(
            api_url=f"http://127.0.0.1:{deaf.getsockname()[1]}",
            proxy=f"{scheme}://127.0.0.1:{proxy.server_address[1]}",
        )
        cluster.lead()
        api = cluster.follow("api")
        answer = api.reply_to(cluster.user.send_document("a.txt", b"data", thread_id=api.topic.thread_id))
        proxy.shutdown()

    assert answer.text.startswith("echo: Attached file")
    assert next(api.path.rglob("a.txt")).read_bytes() == b"data"
