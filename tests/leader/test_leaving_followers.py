"""A prompt that commits just after a follower's leave must not reach that follower."""

import asyncio
from unittest import mock

import pytest

from tests.leader.rig import CONTEXT, UNVERIFIABLE
from topicbus_leader.bus import follower_connections
from topicbus_leader.store import assignments, followers
from topicbus_leader.store.schema import STORE_SCHEMA
from topicbus_protocol import capabilities
from topicbus_protocol.items import Prompt
from topicbus_protocol.messages import AskToSleep, Deliveries, Goodbye, JournalPosition, Register
from topicbus_shared.db.database import Database


@pytest.mark.parametrize("to_sleep", [True, False])
async def test_it_is_kept_for_the_next_follower(tmp_path, monkeypatch, to_sleep):
    db = await Database.open(tmp_path / "leader.db", STORE_SCHEMA)
    api = await db.write("test", lambda tx: assignments.assign(tx, "", "/api", "api", ""))
    mark_left, sent = followers.mark_left, []

    def leave_as_a_prompt_comes(tx, *arguments):  # As when the two writes share a commit.
        mark_left(tx, *arguments)
        followers.deliver(tx, api, Prompt("late", "hello"))

    async def receive():
        await asyncio.sleep(0)
        return AskToSleep(followers.get(db.read, api).delivery_head) if to_sleep else Goodbye("keep")

    monkeypatch.setattr(followers, "mark_left", leave_as_a_prompt_comes)
    monkeypatch.setattr(follower_connections, "_TOPIC_WAIT_S", 0)
    peer = mock.Mock(machine=None, is_joined=False, scope=lambda own: own, send=sent.append, receive=receive)
    position = JournalPosition("journal", "", 0, 0, 0)
    request = Register(
        "", capabilities.SUPPORTED, "/api", "api", "/api", UNVERIFIABLE, position, is_assigned=True
    )
    try:
        await follower_connections.FollowerConnections(db, CONTEXT, mock.Mock()).serve(peer, request)
        record = followers.get(db.read, api)
    finally:
        await db.close()

    assert isinstance(sent[-1], Goodbye) and record.maybe_sent < record.delivery_head
    assert sum(len(each.items) for each in sent if isinstance(each, Deliveries)) <= record.maybe_sent
