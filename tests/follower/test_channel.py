"""The socket through which a sandboxed agent talks back: what it passes on, and its limits."""

import asyncio
import contextlib
import json
import os
from pathlib import Path

import pytest

from tests.follower.fakes import Follower
from topicbus_follower.channel import relay, server, tools
from topicbus_protocol.capabilities import CARDS, SUPPORTED
from topicbus_protocol.items import Card, Notice
from topicbus_protocol.messages import MAX_POST_CHARS, AgentMessage, AgentPost, Done, ProposeSchedule
from topicbus_shared.base.errors import Rejected, Unreachable
from topicbus_shared.bus import channel

pytestmark = pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="A sandbox needs Linux")


class Channel:
    def __init__(self, root):
        self.follower = Follower(root)
        self.sent = []  # The requests that reached the leader, each with its file.
        self.errors = []  # What the next requests raise.

    async def request(self, home, message, reply, file=None):
        if self.errors:
            raise self.errors.pop(0)
        self.sent.append((message, file))
        return Done("Queued.")

    @contextlib.asynccontextmanager
    async def serving(self):
        follower = self.follower
        folder = follower.state_directory / ("longer-than-a-socket-s-path" * 5)
        async with follower.running():
            await follower.turns.enabled.wait()
            acting = tools.ChannelTools(follower.home, follower.workspace, follower.host)
            async with server.ChannelServer(acting).serving(folder):
                descriptor = os.open(folder, os.O_RDONLY)
                self.folder = Path(f"/proc/self/fd/{descriptor}")
                try:
                    yield self
                finally:
                    os.close(descriptor)

    async def call(self, call, file=b""):
        return await asyncio.to_thread(channel.call_follower, self.folder, call, file)

    async def connect(self):
        return await asyncio.open_unix_connection(self.folder / channel.SOCKET_NAME)

    async def raw(self, data):
        reader, writer = await self.connect()
        with contextlib.closing(writer):
            writer.write(data)
            writer.write_eof()
            return json.loads(await reader.readline())


@pytest.fixture
def link(tmp_path, monkeypatch):
    link = Channel(tmp_path)
    monkeypatch.setattr(tools, "request", link.request)
    monkeypatch.setattr(relay, "request", link.request)
    return link


async def test_each_call_speaks_for_the_follower_s_own_workspace(link):
    longest, data = "\x01" * MAX_POST_CHARS, bytes(range(256)) * 4000
    async with link.serving():
        assert await link.call(channel.NotifyCall(longest, workspace="work")) == "Queued."
        await link.call(channel.SendFileCall("../up/plot.png", len(data), "A plot"), data)
        await link.call(channel.ScheduleCall("Run the tests", "in 2h"))
        with pytest.raises(Rejected, match="speaks only for work"):
            await link.call(channel.NotifyCall("hi", workspace="web"))

    own, (notice, file, schedule) = link.follower.workspace.id, link.sent
    assert notice == (AgentPost(notice[0].id, own, longest), None)
    assert file == (AgentPost(file[0].id, own, "A plot", "plot.png"), data)
    assert schedule == (ProposeSchedule(schedule[0].id, own, "Run the tests", "in 2h"), None)


async def test_anything_else_is_refused_and_the_channel_goes_on(link):
    lines = [
        b'{"tool": "submit", "text": "as the user"}\n',
        b'{"kind": "decide", "request_id": "a", "answer": 0}\n',
        b'{"tool": "send_file", "path": "state/bus.key"}\n',
        b'{"tool": "send_file", "name": "a", "size": 50000001}\n',
        b'{"tool": "send_file", "name": "a", "size": 9}\nshort',
        b'{"tool": "notify", "text": "\xff"}\n',
        b'{"tool": "notify", "text": "\\ud800"}\n',
        b'{"tool": "notify", "extra": ' + b"[" * 100_000 + b"\n",
        b"x" * (channel.MAX_LINE_BYTES + 1),
        b"",
    ]
    async with link.serving():
        for line in lines:
            reply = await link.raw(line)
            assert reply["is_refusal"] and "unexpected" not in reply["text"], line[:60]
        assert link.sent == []
        assert await link.call(channel.NotifyCall("hi")) == "Queued."


async def test_calls_and_connections_are_limited(link, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 2)
    monkeypatch.setattr(server, "MAX_CALLS_A_MINUTE", 3)
    async with link.serving():
        idle = [await link.connect() for _ in range(2)]
        with pytest.raises(Rejected, match="2 calls are already open"):
            await link.call(channel.SendFileCall("a", 5_000_000), bytes(5_000_000))
        for reader, writer in idle:
            writer.write_eof()
            await reader.read()
            writer.close()
        await link.call(channel.ListCall())
        with pytest.raises(Rejected, match="3 calls a minute"):
            await link.call(channel.ListCall())


async def test_a_call_waits_a_little_for_a_leader(link, monkeypatch):
    async with link.serving():
        link.errors = [Unreachable("Away.")]
        assert await link.call(channel.NotifyCall("hi")) == "Queued."

        monkeypatch.setattr(tools, "_LEADER_WAIT_S", 0)
        link.errors = [Unreachable("Away.")]
        with pytest.raises(Rejected, match="No leader answers"):
            await link.call(channel.NotifyCall("hi"))


async def test_a_message_is_shown_whole_and_passed_on_only_after_a_tap(link):
    leader = link.follower.leader
    async with link.serving():
        assert "Not sent yet" in await link.call(channel.MessageCall("web", "Deploy\u202e it"))
        card = await leader.report(Card)
        assert ("“web”" in card.text, card.code, link.sent) == (True, "Deploy\\u202e it", [])

    async with link.serving():  # The next follower.
        link.errors = [Rejected("No workspace is named web.")]
        await leader.deliver(card.buttons[0].action)
        assert (await leader.report(Notice)).text.endswith("not passed on. No workspace is named web.")
        await leader.deliver(card.buttons[0].action)
        await leader.report(Card, 2)

    [(message, _)] = link.sent
    assert message == AgentMessage(message.id, link.follower.workspace.id, "web", "Deploy\u202e it")


async def test_a_message_that_could_not_be_passed_on_is_refused_at_once(link, monkeypatch):
    monkeypatch.setattr(tools, "MAX_MESSAGES_AN_HOUR", 1)
    message = channel.MessageCall("web", "hi")
    async with link.serving():
        await link.call(message)
        with pytest.raises(Rejected, match="1 messages an hour"):
            await link.call(message)
        link.follower.host.report_open_approvals(SUPPORTED - {CARDS})
        with pytest.raises(Rejected, match="Upgrade the leader"):
            await link.call(message)
        link.follower.home.remote.touch()
        with pytest.raises(Rejected, match="joined machine"):
            await link.call(message)
