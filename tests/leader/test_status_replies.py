"""/status in a topic, and what a merge posts in its parent's."""

import time

import pytest
from msgspec.structs import replace

from tests.leader.chat import Chat
from tests.leader.rig import Rig
from topicbus_leader.chat import status_replies
from topicbus_leader.store import followers, workspace_facts
from topicbus_protocol import capabilities
from topicbus_protocol.items import BranchMerged, CheckEnded, GitFacts, SettingsInForce, WorkspaceFacts
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import deliveries, reports

GIT = GitFacts("fix", "1a2b3c4", "origin/fix", 2, 1, 2, 0, "a.py, <b>.py")
SETTINGS = SettingsInForce("Opus", "", "Plan")


@pytest.fixture
def api():
    api = Rig().workspace("api").connect()
    api.chat = Chat(api.rig)
    change_process(api, agent="claude")
    return api


def change_process(api, **fields):
    followers.record_process(api.rig.tx, api.id, replace(api.record.process, **fields))


def send(api, report):
    reports.add(Tx(api.journal), report)
    api.report()


def give_facts(api, **fields):
    api.deliver()
    send(api, WorkspaceFacts(time.time(), deliveries.position(api.journal).delivery_cursor, **fields))


def replies(api):
    """Ends the wait of every request."""
    status_replies.reply_to_requests(api.rig.tx, [each.id for each in workspace_facts.requests(api.rig.db)])
    return api.chat.send_all()


def status(api, **facts):
    assert api.chat.say("/status", api.thread_id) == []
    give_facts(api, **facts)
    [reply] = replies(api)
    return reply


def test_its_own_workspace_comes_first_and_then_the_others(api):
    api.rig.workspace("web").connect()
    send(api, CheckEnded(True, "passed in 12 s"))

    reply = status(api, git=GIT, settings=SETTINGS, context_percent=42)

    assert reply.text.splitlines() == [
        "A · api: idle",
        "🌿 fix, 2 ahead of origin/fix and 1 behind",
        "📝 2 uncommitted files: a.py, <b>.py",
        "✅ Check passed in 12 s (under a minute ago)",
        "🤖 claude · model Opus · mode Plan",
        "🧠 Context 42% full",
        *("", "Others: 1 idle", "", "🟢 Idle", "B · web"),
    ]
    assert {"A api …", "B web …"} <= reply.buttons.keys() and replies(api) == []


def test_a_running_check_shows(api):
    change_process(api, running_command="the check")

    assert "\n⏳ Running the check. /stop ends it.\n" in status(api).text


def test_facts_that_may_have_changed_have_their_age(api):
    api.say("hello")
    api.deliver()
    api.start_turn()
    api.end_turn(context_percent=42)
    api.report()
    status(api, git=GIT, settings=SETTINGS)
    api.rig.now = time.time() + 7300

    api.chat.say("/status", api.thread_id)
    [silent] = replies(api)
    api.say_goodbye()
    [offline] = api.chat.say("/status", api.thread_id)

    assert silent.text.endswith("Its follower has not answered yet.") and "api: offline" in offline.text
    for reply in (silent, offline):
        assert [line.endswith("(2 h ago)") for line in reply.text.splitlines()[1:5]] == [True] * 4


def test_a_reading_that_began_before_the_request_does_not_answer_it(api):
    api.chat.say("/status", api.thread_id)
    api.deliver()
    api.chat.say("/status", api.thread_id)

    send(api, WorkspaceFacts(time.time(), deliveries.position(api.journal).delivery_cursor, GIT))

    assert [each.facts is not None for each in workspace_facts.requests(api.rig.db)] == [True, False]


def test_no_mode_or_context_is_claimed_that_no_longer_holds(api):
    workspace_facts.record_context(api.rig.tx, api.id, 42)
    assert "mode Plan\n🧠" in status(api, settings=SETTINGS).text
    change_process(api, session="another")

    assert status(api, settings=replace(SETTINGS, mode="")).text == "A · api: idle\n🤖 claude · model Opus"
    change_process(api, agent="codex", asleep=True)
    assert status(api).text == "A · api: idle\n🤖 codex, asleep"


def test_an_older_follower_is_not_asked(api):
    change_process(api, capabilities=capabilities.SUPPORTED - {capabilities.FACTS})
    head = api.record.delivery_head

    [reply] = api.chat.say("/status", api.thread_id)

    assert reply.text.startswith("A · api: idle\n🤖 claude\nUpgrade") and api.record.delivery_head == head


def test_past_the_limit_a_request_does_not_wait(api, monkeypatch):
    monkeypatch.setattr(status_replies, "MAX_WAITING", 1)

    assert [len(api.chat.say("/status", api.thread_id)) for _ in range(2)] == [0, 1]


def test_outside_a_topic_it_shows_all_or_the_one_that_is_named(api):
    assert api.chat.say("/status")[0].text == "1 idle\n\n🟢 Idle\nA · api"
    api.chat.say("/status api")

    [reply] = replies(api)

    assert reply.text.startswith("A · api: idle") and reply.thread_id is None


def test_a_merge_is_told_only_in_the_topics_of_its_checkout(api):
    tree = api.rig.workspace("api-idea").connect()
    api.chat.send_all()

    for checkout in ("/elsewhere", "/"):
        send(tree, BranchMerged(checkout, "idea", "main", "1 commit", is_checked_out=True))

    [told] = api.chat.send_all()
    assert (told.thread_id, told.text) == (api.thread_id, "🔀 api-idea merged idea into main.\n1 commit")
