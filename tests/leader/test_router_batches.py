"""A batch of updates leaves the same in the store as the same updates one at a time."""

import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.stores import empty_store, undone
from topicbus_leader.chat import router
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.store import bindings, message_index, schema
from topicbus_leader.workspaces import admin
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.config.home import find_home
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx

SETTINGS = Settings(token="1:a", owner=7)
ODDITIES = [
    {"from": {"id": 8}},
    {"chat": {"id": -5, "type": "supergroup"}},
    {"message_thread_id": 99},
    {"message_id": 1},
    {"text": "/clear"},
    {"text": "/compact@bot"},
    {"text": " "},
    {"text": "x" * 4096},
    {"text": "\ud83d"},
    {"date": "never"},
    {"forward_origin": {"sender_user_name": "Ada"}},
    {"entities": [{"url": "https://example.com"}]},
    {"entities": [{"type": "code", "offset": 0, "length": 6}]},
    {"external_reply": {"origin": {}, "document": {"file_id": "f"}}},
    {"sender_chat": {"id": -5}},
    {"quote": {"text": "this part"}},
    {"reply_to_message": {"message_id": 1, "text": "earlier"}},
    {"reply_to_message": {"message_id": 2, "forum_topic_created": {"name": "a"}}},
]
TABLES = ("workspaces", "turns", "deliveries", "messages", "held", "pieces", "parked")


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    return find_home({"TOPICBUS_HOME": str(tmp_path_factory.mktemp("home"))})


def store_with_two_topics():
    db = empty_store(schema.STORE_SCHEMA)
    for name in "ab":
        admin.execute(Tx(db), SETTINGS, AdminRequest(name, "workspace", "create", "/", {"name": name}))
    for binding in bindings.every(db):
        bindings.attach_topic(Tx(db), binding.workspace_id, binding.slot + 2)
    return db


def update(number, thread_id, oddity):
    message = {"message_id": number, "from": {"id": 7}, "chat": {"id": 7, "type": "private"}, "date": 1000}
    message |= {"message_thread_id": thread_id, "is_topic_message": True, "text": f"prompt {number}"}
    return {"update_id": number, "message": message | oddity}


@contextlib.contextmanager
def scratch(db):
    with undone(db):
        (tx := Tx(db)).now = 1000.0
        yield tx


def contents(db):
    """Leaves out the numbers that tables give their rows, since PostgreSQL never gives one twice."""

    def rows(table):
        numbers = ("rowid", "number", "id" if table == "parked" else "")
        for row in db.execute(f"SELECT * FROM {table} ORDER BY 1, 2"):
            yield {name: value for name, value in dict(row).items() if name not in numbers}

    return {table: list(rows(table)) for table in TABLES}


@given(st.lists(st.tuples(st.sampled_from([2, 3]), st.sampled_from([{}] * 15 + ODDITIES)), max_size=12))
def test_a_batch_is_routed_as_its_updates_would_be_alone(home, drawn):
    db = store_with_two_topics()
    batch = [update(number, *details) for number, details in enumerate(drawn, 1)]
    context = LeaderContext(home, SETTINGS)
    with scratch(db) as tx:
        router.route_batch(tx, batch, context)
        together = contents(db)
    with scratch(db) as tx:
        for raw, following in zip(batch, [*batch[1:], None], strict=False):
            router.route_or_park(tx, context, raw, following)

        assert contents(db) == together


def test_a_waiting_prompt_s_message_outlives_retention(home):
    db = store_with_two_topics()
    with scratch(db) as tx:
        router.route_batch(tx, [update(1, 2, {})], LeaderContext(home, SETTINGS))
        message_index.record(tx, 7, 2, None)
        message_index.prune(tx, before=2000)

        assert [row[0] for row in db.execute("SELECT message_id FROM messages")] == [1]
