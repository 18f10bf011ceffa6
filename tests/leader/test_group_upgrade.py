"""What the router and the store do when a basic group becomes a supergroup."""

import pytest
from msgspec.structs import replace

from tests.leader import rig as rigs
from topicbus_leader.chat import group_upgrade, router
from topicbus_leader.model.address import Place
from topicbus_leader.store import bot_state, chat_upgrades, members, outbox
from topicbus_leader.topics.chat_changes import adopt_bot_and_chat

OLD, NEW, OTHER = -41, -1_002_000_000_001, -1_002_000_000_002
SETTINGS = replace(rigs.SETTINGS, chat=OLD)
TO_NEW, FROM_OLD = (OLD, {"migrate_to_chat_id": NEW}), (NEW, {"migrate_from_chat_id": OLD})


@pytest.fixture
def api(rig):
    workspace = rig.workspace("api").connect()
    adopt_bot_and_chat(rig.tx, SETTINGS, "bot", has_private_topics=False)
    bot_state.set_has_topics(rig.tx, False)
    rig.send_all()
    return workspace


def route(rig, *messages, settings=SETTINGS):
    batch = []
    for chat_id, fields in messages:
        number, sender = rig.next_number(), {"id": rigs.OWNER, "username": "mira"}
        message = {"message_id": number, "date": 1000, "from": sender, "chat": {"id": chat_id}, **fields}
        batch.append({"update_id": number, "message": message})
    router.route_batch(rig.tx, batch, replace(rigs.CONTEXT, settings=settings))


def begin_next_epoch(rig):
    settings = group_upgrade.settings_with_upgrade(rig.db, SETTINGS)
    bot_state.set_has_topics(rig.tx, True)
    adopt_bot_and_chat(rig.tx, settings, "bot", has_private_topics=False)
    group_upgrade.move_work(rig.tx, chat_upgrades.unmoved_from(rig.db, NEW), NEW)
    return settings


@pytest.mark.parametrize("signs", [(TO_NEW,), (FROM_OLD,), (TO_NEW, FROM_OLD), (FROM_OLD, TO_NEW)])
def test_prompts_on_both_sides_of_any_sign_run_in_order(rig, api, signs):
    route(rig, (OLD, {"text": "one"}), (NEW, {"text": "two"}), *signs, (NEW, {"text": "three"}))

    assert sum("supergroup" in text for text in rig.texts()) == 1
    assert api.run_all() == ["one", "two", "three"]


def test_the_upgrade_of_another_group_changes_nothing(rig, api):
    signs = (-42, {"migrate_to_chat_id": OTHER}), (OTHER, {"migrate_from_chat_id": -42})
    route(rig, *signs, (OLD, {"migrate_to_chat_id": "x"}), (OTHER, {"text": "hi"}))

    assert group_upgrade.settings_with_upgrade(rig.db, SETTINGS) is SETTINGS
    assert (rig.texts(), api.run_all()) == ([], [])


def test_a_message_of_the_old_chat_that_is_fetched_after_the_move_still_counts(rig, api):
    route(rig, FROM_OLD)
    settings = begin_next_epoch(rig)
    route(rig, (OLD, {"text": "late"}), (OLD, {"text": "/help"}), settings=settings)

    assert {message.place for message in rig.send_all()} == {Place(NEW, None)}
    assert api.run_all() == ["late"]


def test_replies_held_messages_and_members_move(rig, api):
    bot_state.set_default_workspace(rig.tx, "gone")
    route(rig, (OLD, {"text": "for whom?"}))
    rig.send_all()
    outbox.post_to_place(rig.tx, Place(OLD, None), "unsent")
    route(rig, TO_NEW)
    begin_next_epoch(rig)

    unsent, _, offer = messages = rig.send_all()
    assert (unsent.text.text, {message.place for message in messages}) == ("unsent", {Place(NEW, None)})
    rig.tap(offer.buttons[0].data)
    assert api.run_all() == ["for whom?"]
    assert members.find(rig.db, NEW, "mira") == rigs.OWNER
