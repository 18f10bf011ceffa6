"""An approval can be read whole before its buttons, and is answered by a tap or in words."""

import pytest
from msgspec.structs import replace

from tests.leader.rig import Rig
from topicbus_leader.model.address import Place
from topicbus_leader.store import followers, outbox
from topicbus_leader.telegram import send_results
from topicbus_leader.telegram.results import CallRefused, ErrorKind
from topicbus_leader.telegram.send_results import SendAttempt
from topicbus_leader.turns import approvals
from topicbus_protocol.items import ApprovalAnswer, Option
from topicbus_shared.process.birth import Liveness

COMMAND = "\n".join(f"echo line {number}" for number in range(700))
FORWARD = {"forward_origin": {"type": "hidden_user", "sender_user_name": "Mira", "date": 1}}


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


def ask(api, **fields):
    api.ask_approval("r", **fields)
    api.report()


def shown(api, **fields):
    ask(api, **fields)
    return api.rig.send_all()


def marked(message, kind):
    return [message.text.text[mark.start : mark.end] for mark in message.text.marks if mark.kind == kind]


def test_a_short_approval_is_one_message_with_what_was_said_and_why(api):
    [message] = shown(api, title="Run a command", detail="rm a", reason="Tidy up", said="It is **stale**.")

    assert message.text.text == "🔐 Run a command\nIt is stale.\nTidy up\nrm a"
    assert (marked(message, "blockquote"), marked(message, "pre")) == (["It is stale."], ["rm a"])


def test_a_long_command_comes_whole_before_the_buttons(api):
    messages = shown(api, detail=COMMAND)

    assert "\n".join(block for message in messages for block in marked(message, "pre")) == COMMAND
    assert [bool(message.buttons) for message in messages] == [False, False, True]


def test_a_plan_is_formatted_to_its_last_line(api):
    plan = "# Plan\n\n" + "- Check one more thing\n" * 190 + "\nThen **drop** the table."
    first, last = shown(api, detail=plan, is_plan=True)

    assert "Plan" in marked(first, "bold") and not first.buttons
    assert last.text.text.endswith("Then drop the table.") and last.buttons


def test_a_long_title_is_whole(api):
    assert "".join(message.text.text for message in shown(api, title="§" * 5000)).count("§") == 5000


def test_what_needs_over_five_messages_is_a_file_ahead_of_the_buttons(rig, api):
    file, message = shown(api, title="Edit a", reason="Why", detail=COMMAND * 3)

    assert b"".join(outbox.upload_pieces(rig.db, file.upload)).decode() == f"Edit a\n\nWhy\n\n{COMMAND * 3}\n"
    assert file.upload.name in message.text.text and message.buttons


def test_long_options_are_given_in_full_and_their_buttons_differ(api):
    start = "Yes, and don't ask again for commands that start with `git status "
    options = (Option("a", start + "--short`"), Option("b", start + "--long`"), Option("c", "Reject"))
    [message] = shown(api, options=options)

    assert f"1. {options[0].name}" in message.text.text and f"2. {options[1].name}" in message.text.text
    assert "Reject" not in message.text.text
    assert [button.label[:6] for button in message.buttons] == ["1. Yes", "2. Yes", "3. Rej"]


def test_control_characters_cannot_hide_part_of_a_command(api):
    [message] = shown(api, detail="ls\rrm a \u202eb")

    assert marked(message, "pre") == [r"ls\rrm a \u202eb"]


@pytest.mark.parametrize("length", range(3700, 4000, 50))
def test_the_longest_verdict_fits_in_the_message_with_the_buttons(rig, api, length, monkeypatch):
    last = shown(api, detail="x" * length, takes_text=True)[-1]
    monkeypatch.setattr(followers.FollowerRecord, "is_away", True)
    approvals.answer(rig.tx, last.ref, "y" * 500, " (from the terminal)")
    verdict = outbox.first_row(rig.db, api.id).outgoing.verdict

    heading = "AA · " + "n" * 40
    assert len(f"{heading}\n{last.text.text}\n\n(possible repeat)\n\n{verdict}") <= 4096


@pytest.mark.parametrize("copies", [1, 3])
@pytest.mark.parametrize("already_sent", [0, 1, 9])
def test_a_new_topic_gets_all_of_it_once_however_much_the_old_one_got(rig, api, copies, already_sent):
    ask(api, detail=COMMAND * copies)
    rows = outbox.unsent(rig.db, api.id, outbox.first_row(rig.db, api.id).outgoing.ref)
    for row in rows[:already_sent]:
        outbox.remove(rig.tx, row)
    approvals.show_again(rig.tx, api.id)

    def content(message):
        return replace(
            message, upload=message.upload and b"".join(outbox.upload_pieces(rig.db, message.upload))
        )

    assert list(map(content, rig.send_all())) == [content(row.outgoing) for row in rows]


def test_plain_text_answers_an_open_question_and_the_next_text_is_a_prompt(api):
    shown(api, is_question=True, takes_text=True)
    api.say("teal")
    api.say("and then this")

    assert api.deliver() == [ApprovalAnswer("r", "", "teal")]
    api.end_turn()
    assert api.run_all() == ["and then this"]


def test_text_that_was_written_before_the_question_arrived_is_a_prompt(rig, api):
    ask(api, takes_text=True)
    api.say("while it was unsent")
    rig.send_all()
    rig.say("slow to arrive", api.thread_id, message_id=1)

    assert api.deliver() == []
    api.end_turn()
    assert api.run_all() == ["while it was unsent", "slow to arrive"]


@pytest.mark.parametrize(
    ("takes_text", "text", "fields"),
    [
        (False, "yes", {}),
        (True, "/compact", {}),
        (True, "look", FORWARD),
        (
            True,
            "later",
            {"reply_to_message": {"message_id": 999, "date": 1, "chat": {"id": 7, "type": "private"}}},
        ),
    ],
)
def test_other_messages_answer_nothing(rig, api, takes_text, text, fields):
    shown(api, takes_text=takes_text)
    rig.say(text, api.thread_id, **fields)
    if fields is FORWARD:
        api.say("a comment on the forward")

    assert api.deliver() == []
    api.end_turn()
    assert len(api.run_all()) == 1


def test_a_tap_after_the_turn_was_interrupted_says_that_it_died(rig, api):
    [message] = shown(api)
    api.crash()
    api.report()

    assert "its turn died" in rig.tap(message.buttons[0].data)


def test_a_tap_before_a_dead_follower_is_recovered_allows_nothing(rig, api, monkeypatch):
    [message] = shown(api)
    api.disconnect()
    monkeypatch.setattr(followers, "liveness", lambda birth: Liveness.DEAD)

    assert "its turn died" in rig.tap(message.buttons[0].data)
    assert api.deliver() == []


def test_a_tap_for_an_offline_follower_is_kept_and_says_so(rig, api, monkeypatch):
    [message] = shown(api)
    api.disconnect()
    monkeypatch.setattr(followers.FollowerRecord, "is_away", True)
    rig.tap(message.buttons[0].data)

    assert "offline" in outbox.first_row(rig.db, api.id).outgoing.verdict
    assert api.connect().deliver() == [ApprovalAnswer("r", "yes")]


def test_a_request_that_telegram_refused_a_part_of_is_rejected_and_gets_no_buttons():
    rig = Rig()
    api = rig.workspace("api").connect()
    api.say("a")
    api.sync()
    api.start_turn()
    rig.send_all()
    options = (Option("y", "Yes", "allow_once"), Option("n", "No", "reject_once"))
    api.ask_approval("r", detail="rm -r build\n" * 600, options=options)
    api.report()
    for _ in ("formatted", "plain"):
        row = outbox.first_row(rig.db, api.id)
        refusal = CallRefused(ErrorKind.OTHER, "Bad Request: something new")
        send_results.finish(rig.tx, SendAttempt(row, row.outgoing, row.outgoing, Place(7, 1), refusal))

    placeholder, notice = rig.send_all()
    assert placeholder.is_placeholder and "rejected" in notice.text.text and not notice.buttons
    assert api.deliver() == [ApprovalAnswer("r", "n")]
