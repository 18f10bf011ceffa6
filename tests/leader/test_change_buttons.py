"""The Diff, Undo and Ship buttons under an answer that changed files."""

import msgspec
import pytest
from msgspec.structs import replace

from tests.leader import rig
from tests.leader.chat import Chat
from topicbus_leader.render.text import Text
from topicbus_leader.store import terminal_feed
from topicbus_leader.telegram import params
from topicbus_protocol import capabilities
from topicbus_protocol.items import Blocker, GitAction, TurnOutcome
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import git_actions, turn_queue

ROW = ["Diff", "Undo", "Ship"]
KEY = 2**63 - 1
CHANGED = {"changes": "1 file changed, +1 −0: a", "checkpoint": KEY}
PARAGRAPH = "word " * 700 + "\n\n"


@pytest.fixture
def api():
    api = rig.Rig().workspace("api").connect()
    api.rig.send_all()
    api.chat = Chat(api.rig)
    return api


def answer(api, *outcome, refuse=lambda message: False, **fields):
    api.say("edit")
    api.deliver()
    api.start_turn()
    api.end_turn(*outcome, **CHANGED | fields)
    api.report()
    return api.chat.send_all(refuse)


def rows(message):
    keyboard = params.keyboard(message.sent.buttons)["reply_markup"]["inline_keyboard"]
    return [[key["text"] for key in row] for row in keyboard]


def actions(api):
    api.deliver()
    found = []
    while due := git_actions.next_due(api.journal):
        found.append(due[1])
        git_actions.finish(Tx(api.journal), due[0], None)
    return found


@pytest.mark.parametrize(
    ("outcome", "fields", "count"),
    [
        (TurnOutcome.ANSWERED, {}, 1),
        (TurnOutcome.ANSWERED, {"text": PARAGRAPH * 3}, 3),
        (TurnOutcome.ANSWERED, {"text": PARAGRAPH * 9}, 2),
        (TurnOutcome.ANSWERED, {"text": ""}, 1),
        (TurnOutcome.ANSWERED, {"text": "", "detail": "It said nothing."}, 1),
        (TurnOutcome.ANSWERED, {"detail": "It ran out of tokens."}, 2),
        (TurnOutcome.STOPPED, {"text": ""}, 1),
        (TurnOutcome.STOPPED, {}, 2),
    ],
    ids=["short", "split", "attached", "empty", "only a remark", "remark", "stopped", "stopped midway"],
)
def test_they_are_one_row_under_the_last_message(api, outcome, fields, count):
    *earlier, last = shown = answer(api, outcome, **fields)

    assert len(shown) == count and rows(last) == [ROW] and not any(each.buttons for each in earlier)
    assert any("1 file changed" in each.text for each in shown)
    assert all(len(data.encode()) <= 64 for data in last.buttons.values())


@pytest.mark.parametrize(
    ("refuse", "count"),
    [(lambda m: False, 1), (lambda m: m.rich, 3), (lambda m: m.rich or "word" in m.text.text, 3)],
    ids=["accepted", "sent in parts", "every part refused"],
)
def test_a_rich_answer_has_them_last_whatever_telegram_refuses(api, monkeypatch, refuse, count):
    monkeypatch.setattr(rig, "SETTINGS", replace(rig.SETTINGS, rich_messages=True))
    shown = answer(api, text=PARAGRAPH * 3, refuse=refuse)

    assert [list(each.buttons) for each in shown] == [[]] * (count - 1) + [ROW]


def test_a_self_started_turn_that_failed_has_only_them(api):
    api.running = turn_queue.start_self_started(Tx(api.journal))
    api.end_turn(TurnOutcome.FAILED, **CHANGED)
    api.report()

    assert rows(api.chat.send_all()[-1]) == [ROW]


@pytest.mark.parametrize(("blocker", "label"), [(None, "Retry"), (Blocker("credentials"), "Resume")])
def test_they_outlast_the_other_buttons_of_a_failed_turn(api, blocker, label):
    [failure] = answer(api, TurnOutcome.FAILED, text="", blocker=blocker)
    assert rows(failure)[-2:] == [["Retry"], ROW]

    api.chat.open(failure, label)

    assert list(failure.buttons) == ROW
    [[body]] = api.rig.db.execute("SELECT body FROM messages WHERE message_id = ?", (failure.message_id,))
    assert msgspec.msgpack.decode(body, type=Text) == failure.sent.text, "as an older leader reads it"


def test_each_tap_asks_about_its_own_turn(api):
    [first], _ = answer(api), answer(api, checkpoint=5)

    toasts = [api.chat.tap(first, label) for label in ("Diff", "Diff", "Undo", "Ship")]

    assert toasts == ["On it…"] * 4
    diff = GitAction("diff", f"#{KEY}")
    assert actions(api) == [diff, diff, GitAction("undo", f"#{KEY}"), GitAction("ship")]
    assert api.chat.send_all() == [] and list(first.buttons) == ROW


def test_a_tap_that_cannot_be_served_says_why(api, monkeypatch):
    [first] = answer(api)
    assert "no longer" in api.rig.tap(f"changes:unbranch:{api.id}:1")
    assert "retired" in api.rig.tap("changes:diff:nobody:1")
    api.disconnect()
    assert "offline" in api.chat.tap(first, "Undo")

    monkeypatch.setattr(capabilities, "SUPPORTED", capabilities.SUPPORTED - {capabilities.CARDS})
    api.connect()

    assert "too old" in api.chat.tap(first, "Undo") and actions(api) == []
    assert answer(api)[-1].buttons == {}


def test_an_answer_without_a_checkpoint_has_none(api):
    assert answer(api, checkpoint=0)[-1].buttons == {}


def test_a_reply_to_such_an_answer_is_a_prompt(api):
    api.chat.say("and the tests", reply_to=answer(api)[-1])

    [prompt] = api.run_all()
    assert prompt.endswith("and the tests")


def test_a_terminal_is_offered_retry_but_not_them(api, monkeypatch):
    fed = []
    monkeypatch.setattr(terminal_feed, "is_attached", lambda db, workspace_id: True)
    monkeypatch.setattr(terminal_feed, "add", lambda tx, lane, body, *rest, **more: fed.append(body))

    answer(api), answer(api, TurnOutcome.FAILED)

    assert [key["label"] for body in fed for key in msgspec.msgpack.decode(body)["buttons"]] == ["Retry"]
