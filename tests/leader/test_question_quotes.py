"""What the bot says about a prompt comes with that prompt, wherever it cannot be a reply to it."""

import pytest
from msgspec.structs import replace

from tests.leader.rig import OWNER
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.render.text import Text
from topicbus_leader.store import bindings, orphan_topics
from topicbus_leader.store.outbox import OutboxRow, RowState, SendMessage
from topicbus_leader.topics import rebind
from topicbus_leader.turns import client_requests, question_quote
from topicbus_protocol.messages import SubmitPrompt


@pytest.fixture
def api(rig):
    return rig.workspace("api").connect()


def make_topic_anew(rig, api):
    bindings.lose_topic(rig.tx, Place(OWNER, api.thread_id))
    bindings.attach_topic(rig.tx, api.id, 900)


def test_an_answer_in_its_prompt_s_topic_quotes_nothing(chat, api):
    api.say("why?")
    api.run_all()

    assert chat.send_all()[-1].text == "done"


def test_the_approval_and_the_answer_for_a_held_message_quote_it(chat, api):
    chat.open(chat.say("why?")[0], "Send to A api")
    api.sync()
    api.start_turn()
    api.ask_approval("Run")
    api.end_turn()
    api.report()

    approval, answer = chat.send_all()
    assert approval.text.startswith("why?\n🔐 Run") and approval.marked("blockquote") == ["why?"]
    assert answer.text == "why?\ndone"


def test_the_answer_to_a_moved_prompt_quotes_it_as_it_was_last_edited(rig, chat, api):
    web = rig.workspace("web")
    prompt = web.say("why?")
    web.say("/move api")
    rig.edit(prompt, "how?")
    api.run_all()

    assert chat.send_all()[-1].text == "how?\ndone"


def test_an_answer_that_was_queued_before_its_topic_was_lost_quotes_its_prompt(rig, chat, api):
    api.say("why?")
    api.run_all()
    make_topic_anew(rig, api)

    answer = chat.send_all()[-1]
    assert (answer.text, answer.thread_id) == ("why?\ndone", 900)


@pytest.mark.parametrize(("is_lost", "text"), [(False, "done"), (True, "why?\ndone")])
def test_a_prompt_from_a_terminal_is_quoted_if_the_topic_that_showed_it_is_lost(
    rig, chat, api, is_lost, text
):
    rig.now = 2**32
    client_requests.submit_prompt(rig.tx, SubmitPrompt(id="p", workspace="api", text="why?"))
    chat.send_all()
    api.run_all()
    rig.now += 1
    if is_lost:
        make_topic_anew(rig, api)

    assert chat.send_all()[-1].text == text


def test_an_interruption_and_its_continuation_quote_the_prompt_once(rig, chat, api):
    api.say("why?")
    api.sync()
    api.start_turn()
    make_topic_anew(rig, api)
    api.crash()
    api.report()

    interruption = chat.send_all()[-1]
    assert interruption.marked("blockquote") == ["why?"]
    chat.tap(interruption, "Continue")
    api.run_all()
    assert chat.send_all()[-1].text == "why?\ndone"


def test_a_long_answer_to_a_long_reply_fits_and_quotes_the_user_s_own_words_once(rig, chat, api):
    rig.say("why? " * 300, api.thread_id, reply_to_message={"message_id": 1, "text": "an earlier answer"})
    api.sync()
    api.start_turn()
    api.end_turn(text="x" * 5000)
    api.report()
    rig.db.execute("UPDATE outbox SET state = 'sending'")
    make_topic_anew(rig, api)

    *_, first, second = chat.send_all()
    assert first.text.startswith("why? why?") and first.text.endswith("(possible repeat)")
    assert second.marked("blockquote") == []


def test_a_rich_answer_s_quote_stays_text(rig, api):
    prompt = api.say("is *a* <b> $1?")
    origin = Origin(Place(OWNER, api.thread_id), prompt["message_id"])
    message = SendMessage(Text("yes"), origin, rich="**yes**")
    row = OutboxRow(1, api.id, RowState.PENDING, message)

    quoted = question_quote.with_question(rig.db, row, message, Place(OWNER, 900))
    assert quoted.rich.startswith("> is ") and quoted.rich.endswith("\\<b\\> \\$1\\?\n\n**yes**")
    unknown = replace(message, reply_to=replace(origin, message_id=0))
    assert question_quote.with_question(rig.db, row, unknown, Place(OWNER, 900)) == unknown


def test_each_topic_that_is_left_behind_gets_a_note_and_a_title_of_its_own(rig, chat, api):
    notes = [
        message
        for thread_id in (900, 901)
        for message in chat.open(chat.say("here", thread_id)[0], "Move A api here")
        if "has moved to another topic" in message.text
    ]

    first, second = Place(OWNER, api.thread_id), Place(OWNER, 900)
    assert [note.thread_id for note in notes] == [api.thread_id, 900]
    assert rebind.due_titles(rig.db) == {first: "(old) api", second: "(old 2) api"}
    rig.say(None, api.thread_id, forum_topic_edited={"name": "Mine"})
    assert list(rebind.due_titles(rig.db)) == [second] and orphan_topics.get(rig.db, first).title == "Mine"


def test_a_quote_leaves_out_the_line_that_names_the_sender(chat, api):
    chat.open(chat.say("From You (user 7):\nwhy?")[0], "Send to A api")
    api.run_all()

    assert chat.send_all()[-1].text == "why?\ndone"
