"""In a group, a question that wants typed words is for the user who tapped its button."""

import pytest
from msgspec.structs import replace

from tests.leader import rig as rig_module
from tests.leader.rig import OWNER
from topicbus_leader.store import bindings, message_index, records
from topicbus_leader.telegram import params
from topicbus_protocol.items import ApprovalAnswer

GROUP = {"id": -1_002_000_000_001, "type": "supergroup"}
ADA = {"id": OWNER, "first_name": "Ada", "username": "ada_dev"}
MIRA = {"id": 8, "first_name": "Mira"}


@pytest.fixture
def api(rig, monkeypatch):
    settings = replace(rig_module.SETTINGS, chat=GROUP["id"], allowed_users=frozenset({MIRA["id"]}))
    monkeypatch.setattr(rig_module, "CONTEXT", replace(rig_module.CONTEXT, settings=settings))
    api = rig.workspace("api").connect()
    bindings.move_to_chat(rig.tx, api.id, GROUP["id"])
    bindings.attach_topic(rig.tx, api.id, api.thread_id)
    rig.send_all()
    return api


def say(api, user, text, reply_to=None):
    """Returns the bot's messages that follow."""
    fields = {"chat": GROUP, "from": user}
    if reply_to:
        message_index.record(api.rig.tx, GROUP["id"], message_id := api.rig.next_number(), None, reply_to)
        fields["reply_to_message"] = {"message_id": message_id, "text": reply_to.text.text}
    api.rig.say(text, api.thread_id, **fields)
    return api.rig.send_all()


def tap(api, user, message, label):
    [data] = [button.data for button in message.buttons if button.label == label]
    under = {"chat": GROUP, "message_thread_id": api.thread_id, "is_topic_message": True}
    query = {"id": str(api.rig.next_number()), "from": user, "data": data, "message": under}
    api.rig.route(callback_query=query)
    return api.rig.send_all()


def ask_for(api, user, label):
    [question] = tap(api, user, say(api, user, "/workspace")[0], label)
    return question


def title(api):
    return records.workspace(api.rig.db, api.id).title


@pytest.mark.parametrize(("user", "address"), [(ADA, "@ada_dev"), (MIRA, "Mira")])
def test_the_question_names_whoever_tapped_and_takes_their_reply(api, user, address):
    question = ask_for(api, user, "Title…")
    say(api, user, "Shop", question)

    assert question.text.text.startswith(f"{address}: Reply to this message") and title(api) == "Shop"


@pytest.mark.parametrize(("chat_id", "is_selective"), [(GROUP["id"], True), (OWNER, False)])
def test_a_reply_is_never_forced_on_a_whole_group(chat_id, is_selective):
    assert params.force_reply("The title", chat_id)["reply_markup"]["selective"] is is_selective


def test_a_question_that_is_asked_again_is_still_for_the_same_user(api):
    [again] = say(api, ADA, "nowhere", ask_for(api, ADA, "Project…"))

    assert "@ada_dev: Reply" in again.text.text and again.reply_hint


def test_a_written_answer_is_asked_of_whoever_tapped(rig, api):
    say(api, ADA, "work")
    api.sync()
    api.start_turn()
    api.ask_approval("r", is_question=True, takes_text=True)
    api.report()
    rig.send_all()
    question = ask_for(api, ADA, "Write an answer…")

    assert question.text.text.startswith("@ada_dev: Reply")
    say(api, ADA, "teal", question)
    assert api.deliver() == [ApprovalAnswer("r", "", "teal")]
