"""A workspace's card shows its open request whole, and the user can answer it there."""

import pytest

from topicbus_leader.store import outbox, records
from topicbus_protocol.items import ApprovalAnswer, Option, SteerTurn

OPTIONS = (Option("yes", "Allow", "allow_once"), Option("no", "Reject", "reject_once"))
COMMAND = "\n".join(f"echo `line` {number}" for number in range(500))
QUESTION = {"is_question": True, "takes_text": True, "options": (Option("skip", "Skip"),)}


@pytest.fixture
def api(rig):
    """A workspace in the middle of a turn."""
    api = rig.workspace("api").connect()
    api.say("work")
    api.sync()
    api.start_turn()
    api.report()
    rig.send_all()
    return api


def ask(chat, api, request_id="r", **fields):
    """Returns the request's last message in the topic."""
    api.ask_approval(request_id, **{"title": "Run", "detail": "rm a", "options": OPTIONS} | fields)
    api.report()
    return chat.send_all()[-1]


def card(chat, thread_id=None, **options):
    chat.tap(chat.say("/workspace list", thread_id)[0], "A api …")
    return chat.send_all(**options)


def test_a_request_is_answered_from_its_card_and_every_copy_closes(chat, api):
    original, [first], [second] = ask(chat, api), card(chat), card(chat)

    assert first.text == f"A · api: needs you\n{original.text}"
    assert list(first.buttons) == ["Allow", "Reject", "More…"]
    assert chat.tap(first, "Allow") == "✅ Allow"
    assert chat.tap(second, "Reject") == "Already answered: ✅ Allow"
    assert api.deliver() == [ApprovalAnswer("r", "yes")] and chat.send_all() == []
    for copy in (original, first, second):
        assert copy.text.endswith("rm a\n\n✅ Allow") and not copy.buttons


@pytest.mark.parametrize("verdict", ["🚫 Reject", "No longer needed"])
def test_a_card_closes_when_the_request_is_answered_elsewhere_or_expires(chat, api, verdict):
    original = ask(chat, api)
    chat.tap(chat.say("/status")[0], "A api …")  # The card is still unsent.
    if verdict == "🚫 Reject":
        chat.tap(original, "Reject")
    else:
        api.end_turn()
        api.report()

    copy = chat.send_all()[0]
    assert "rm a" in copy.text and verdict in copy.text and not copy.buttons


def test_of_two_requests_the_older_is_shown_first(chat, api):
    ask(chat, api, "one", detail="rm one")
    ask(chat, api, "two", detail="rm two")

    [first] = card(chat)
    chat.tap(first, "Allow")
    [second] = card(chat)
    assert "(1 of 2)" in first.text and first.marked("pre") == ["rm one"]
    assert second.marked("pre") == ["rm two"] and "Allow" in second.buttons


def test_a_long_request_comes_whole_before_the_card_s_buttons(chat, api):
    ask(chat, api, detail=COMMAND)
    parts = card(chat)

    assert "\n".join(block for part in parts for block in part.marked("pre")) == COMMAND
    assert [bool(part.buttons) for part in parts] == [False, False, True]
    assert chat.tap(parts[-1], "Allow") == "✅ Allow"


def test_a_very_long_request_comes_with_its_file(rig, chat, api):
    ask(chat, api, detail=COMMAND * 5)
    chat.tap(chat.say("/status")[0], "A api …")
    upload = outbox.first_row(rig.db, outbox.lanes(rig.db)[0]).outgoing.upload

    assert (COMMAND * 5).encode() in b"".join(outbox.upload_pieces(rig.db, upload))
    assert chat.tap(chat.send_all()[-1], "Allow") == "✅ Allow"


@pytest.mark.parametrize("detail", [COMMAND, COMMAND * 5], ids=["parts", "file"])
def test_a_card_that_lacks_a_part_cannot_approve(rig, chat, api, detail):
    original = ask(chat, api, detail=detail)
    last = card(chat, refuse=lambda message: message.upload or "`line` 300\n" in message.text.text)[-1]

    assert "Part of this request is missing" in chat.tap(last, "Allow") and api.deliver() == []
    assert chat.tap(original, "Allow") == "✅ Allow"
    assert rig.db.execute("SELECT count(*) FROM blobs").fetchone()[0] == 0


def test_a_card_s_end_that_landed_away_from_its_start_cannot_approve(chat, api):
    ask(chat, api, detail=COMMAND)
    last = card(chat, thread_id=900)[-1]
    last.thread_id = None  # As when its topic is deleted midway.

    assert "Part of this request is missing" in chat.tap(last, "Allow") and api.deliver() == []


def test_the_longest_verdict_fits_a_full_card(chat, api):
    ask(
        chat,
        api,
        title="x" * 3790,
        detail="",
        takes_text=True,
        options=(Option("no", "n" * 45, "reject_once"),),
    )
    [copy] = card(chat)
    api.disconnect()
    chat.say("y" * 500, reply_to=copy)

    assert "offline" in copy.text and not copy.buttons


@pytest.mark.parametrize("in_other_topic", [False, True])
def test_a_reply_to_a_card_rejects_and_tells_the_agent_that_asked(rig, chat, api, in_other_topic):
    web = rig.workspace("web").connect()
    ask(chat, api)
    chat.say("use git clean", reply_to=card(chat, web.thread_id if in_other_topic else None)[0])

    answer, steering = api.deliver()
    assert answer == ApprovalAnswer("r", "no") and isinstance(steering, SteerTurn)
    assert records.turn(rig.db, steering.prompt_id).text == "use git clean" and web.run_all() == []


def test_a_written_answer_is_a_forced_reply_and_a_late_one_reaches_no_other_agent(rig, chat, api):
    web = rig.workspace("web").connect()
    ask(chat, api, **QUESTION)
    [copy] = card(chat, web.thread_id)
    [dialog] = chat.open(copy, "Write an answer…")

    assert dialog.sent.reply_hint == "Your answer" and "Write your answer" not in copy.text
    assert chat.say("teal", reply_to=dialog) == [] and copy.text.endswith("✅ teal")
    assert api.deliver() == [ApprovalAnswer("r", "", "teal")]
    assert "no longer open" in chat.say("no, red", reply_to=dialog)[0].text and web.run_all() == []


def test_the_copy_in_a_topic_that_was_left_behind_closes(chat, api):
    original = ask(chat, api)
    [dialog] = chat.say("over here", 900)
    [again] = [message for message in chat.open(dialog, "Move A api here") if "Allow" in message.buttons]

    assert again.thread_id == 900 and "Asked again" in original.text and not original.buttons
    chat.open(again, "Allow")
    assert not again.buttons


def next_request(chat, api, request_id):
    """Returns the copies of a new question, by their topic."""
    api.ask_approval(request_id, **QUESTION)
    api.report()
    return {message.thread_id: message for message in chat.send_all()}


def test_each_field_of_a_form_follows_the_card_until_one_is_answered_in_the_topic(chat, api):
    ask(chat, api, "one", **QUESTION)
    chat.open(card(chat)[0], "Skip")
    second = next_request(chat, api, "two")
    chat.say("teal", reply_to=chat.open(second[None], "Write an answer…")[0])
    third = next_request(chat, api, "three")
    chat.open(third[api.thread_id], "Skip")

    assert "three" in third[None].text and not third[None].buttons
    assert list(next_request(chat, api, "four")) == [api.thread_id]


def test_a_request_that_is_open_already_follows_the_card_at_once(chat, api):
    ask(chat, api, "one", detail="rm one")
    ask(chat, api, "two", detail="rm two")

    [second] = chat.open(card(chat)[0], "Allow")
    assert (second.thread_id, second.marked("pre")) == (None, ["rm two"])


def test_no_card_follows_in_the_workspace_s_own_topic_or_in_a_later_turn(chat, api):
    ask(chat, api, "one", **QUESTION)
    chat.open(card(chat, api.thread_id)[0], "Skip")
    assert "More…" not in ask(chat, api, "two", **QUESTION).buttons

    chat.open(card(chat)[0], "Skip")
    api.end_turn()
    api.say("more")
    api.sync()
    api.start_turn()
    assert list(next_request(chat, api, "three")) == [api.thread_id]
