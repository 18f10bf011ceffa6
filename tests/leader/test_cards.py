"""A follower's card: its buttons, a reply to it, and its file."""

import pytest

from tests.leader.chat import Chat
from tests.leader.rig import Rig
from topicbus_leader.turns import cards
from topicbus_protocol.items import Card, CardButton, GitAction
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import git_actions, reports

LOOK, GO = GitAction("diff", "7"), GitAction("ship", "abc", confirmed=True)
CARD = Card(
    "Commit <b>these</b>?",
    code="a.py",
    buttons=(
        CardButton("Look", LOOK, keeps_open=True),
        CardButton("Go", GO),
        CardButton("Ask", prompt="mend it"),
        CardButton("Cancel"),
    ),
    on_reply=GitAction("reword", "abc"),
    subject="ship",
)


@pytest.fixture
def api():
    api = Rig().workspace("api").connect()
    api.rig.send_all()
    api.chat = Chat(api.rig)
    return api


def show(api, card=CARD):
    reports.add(Tx(api.journal), card)
    api.report()
    return api.chat.send_all()[0]


def actions(api):
    api.deliver()
    found = []
    while due := git_actions.next_due(api.journal):
        found.append(due[1])
        git_actions.finish(Tx(api.journal), due[0], None)
    return found


def test_a_button_acts_once_unless_it_keeps_the_card_open(api):
    card = show(api)
    assert card.text == "Commit <b>these</b>?\na.py" and card.marked("pre") == ["a.py"]
    data = card.buttons

    for label in ("Look", "Look", "Go", "Go", "Ask"):
        api.rig.tap(data[label])

    assert actions(api) == [LOOK, LOOK, GO] and api.run_all() == []


@pytest.mark.parametrize(
    ("label", "left"), [("Go", ""), ("Not now", "\n\nNot now."), ("Cancel", "\n\nCancelled.")]
)
def test_only_a_button_with_no_result_to_follow_leaves_a_line(api, label, left):
    buttons = (CardButton("Go", GO), CardButton("Not now"), CardButton("Cancel"))
    card = show(api, Card("Committed. Push it?", buttons=buttons))

    api.chat.tap(card, label)
    api.chat.send_all()

    assert card.text == f"Committed. Push it?{left}" and not card.buttons


def test_commands_and_file_names_are_code_and_other_backticks_stay(api):
    card = show(api, Card("Run `gh auth login`, then fix `x` in a.py"))

    assert card.text == "Run gh auth login, then fix `x` in a.py"
    assert card.marked("code") == ["gh auth login", "a.py"]


def test_a_button_hands_its_prompt_to_the_agent(api):
    api.chat.tap(show(api), "Ask")
    api.deliver()

    assert api.run_all() == ["mend it"]


def test_a_double_tap_hands_a_prompt_over_once(api):
    card = show(api, Card("It failed.", buttons=(CardButton("Ask", prompt="mend it", keeps_open=True),)))

    assert [api.chat.tap(card, "Ask") for _ in range(2)] == [
        "Handed to the agent.",
        "Already handed to the agent.",
    ]
    api.deliver()
    assert api.run_all() == ["mend it"]


def test_a_replaced_card_still_takes_a_reply_but_no_tap(api):
    old = show(api)
    api.chat.say("Fix it\n\nBecause", api.thread_id, reply_to=old)
    assert actions(api) == [GitAction("reword", "abc\nFix it\n\nBecause")]
    go = old.buttons["Go"]

    show(api)

    assert "A newer message replaces this" in api.rig.tap(go)
    api.chat.say("Mend it", api.thread_id, reply_to=old)
    assert actions(api) == [GitAction("reword", "abc\nMend it")]


def test_buttons_share_a_row_as_far_as_their_labels_fit():
    labels = ("Commit to a new branch", "Commit to main", "Diff", "Cancel")
    buttons = cards._in_rows([CardButton(label) for label in labels])
    assert [button.beside for button in buttons] == [False, False, True, False]
