"""The chat calls a workspace what its topic is called. JSON keeps the workspace's name."""

import pytest

from tests.leader.rig import CONTEXT, OWNER
from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings
from topicbus_leader.topics import cleanup, lost_topics
from topicbus_leader.turns import handoff
from topicbus_leader.workspaces import admission, recovery


@pytest.fixture
def web(rig, chat):
    web = rig.workspace("web")
    chat.say("/name Storefront", web.thread_id)
    return web


def test_the_reply_to_a_new_title_has_that_title(rig, chat):
    web = rig.workspace("web")
    [dialog] = chat.open(chat.say("/workspace", web.thread_id)[0], "Title…")

    assert chat.say("Storefront", reply_to=dialog)[0].text == "Updated web. Its title is now “Storefront”."
    assert "Storefront" not in chat.say("/workspace update title=", web.thread_id)[0].text


def test_a_title_that_a_style_made_is_used_too(rig, chat):
    web = rig.workspace("web")
    bindings.record_title(rig.tx, web.id, "Shop Web")

    assert chat.say("/archive", web.thread_id)[0].text.startswith("Archived Shop Web.")
    assert chat.say("work", web.thread_id)[0].text.startswith("🗄 Shop Web is archived")


def test_the_greeting_and_the_notices_of_absence_and_deletion(rig, chat, web):
    assert admission.greeting(rig.db, web.id).text.startswith("Storefront · slot A")
    web.say("work")
    recovery.announce_offline(rig.tx, web.id)
    assert chat.send_all()[-1].text.startswith("💤 Storefront is offline")

    [parked] = chat.open(chat.say("/delete", web.thread_id)[0], "Delete")
    assert parked.text.startswith("Storefront was deleted")
    assert chat.say("more", web.thread_id)[0].text.startswith("Storefront was deleted")


def test_cleanup(rig, chat, web):
    assert "A Storefront" in chat.say("/cleanup")[0].text

    web.connect().say_goodbye()
    chat.send_all()
    review = cleanup.review(rig.tx, CONTEXT.home)
    cleanup.post_result(rig.tx, review.id, Place(OWNER, None))
    assert "A Storefront" in chat.send_all()[-1].text
    assert [entry.name for entry in review.candidates] == ["web"]
    assert [entry.name for entry in cleanup.result(rig.db, review.id).blocked] == ["web"]


def test_a_move(rig, chat, web):
    rig.workspace("api")
    web.say("work")
    handoff.begin(rig.tx, CONTEXT.home, "h", "web", "api")

    arrival, result = chat.send_all()
    assert "from Storefront" in arrival.text and "from Storefront to api" in result.text


def test_a_topic_that_refuses_messages(rig, chat, web):
    for rig.now in (1e9, 1e9 + 60):
        lost_topics.judge(rig.tx, Place(OWNER, web.thread_id), {}, send_was_refused=True)

    assert "the topic of Storefront" in chat.send_all()[-1].text
