"""What the dashboard and the menus say, and that each button on them works."""

import pytest
from msgspec.structs import replace

from tests.leader.chat import Chat
from tests.leader.rig import OWNER, Rig
from tests.support.stores import dump
from topicbus_leader.model.address import Origin, Place
from topicbus_leader.model.commands import Snooze
from topicbus_leader.model.user_message import UserMessage
from topicbus_leader.store import bindings, engine, records, signals, unrouted
from topicbus_leader.store.rows import to_json
from topicbus_protocol.items import CheckEnded
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import reports


def status(chat):
    [dashboard] = chat.say("/status")
    return dashboard


def test_the_first_line_counts_failed_checks(rig, chat):
    api = rig.workspace("api").connect()
    reports.add(Tx(api.journal), CheckEnded(False, "failed in 4 s"))
    api.report()
    chat.send_all()

    assert status(chat).text.startswith("1 idle · 1 check failed\n")


def test_a_retitled_workspace_goes_by_its_topic_s_title(rig, chat):
    api = rig.workspace("api").connect()
    chat.say("/name The shop", api.thread_id)

    dashboard = status(chat)
    [menu] = chat.open(dashboard, "A The shop …")
    [deletion] = chat.open(menu, "Delete…")
    [held] = chat.say("hello")

    assert "\nA · The shop" in dashboard.text and menu.text.startswith("A · The shop: idle")
    assert deletion.text.startswith("Delete The shop,") and "Send to A The shop" in held.buttons
    assert "\nA · The shop\n" in chat.say("/help")[0].text
    assert chat.tap(dashboard, "Settle") == "Settled The shop."


@pytest.mark.parametrize(("title", "shown"), [("Work Api", "Work Api"), ("A", "api"), ("", "api")])
def test_a_styled_title_is_shown_unless_it_is_only_the_slot(rig, chat, title, shown):
    bindings.record_title(tx := rig.tx, rig.workspace("api").id, title)

    assert status(chat).text.endswith(f"\nA · {shown}")
    assert signals.RECORDS in tx.wakes


def test_held_messages_are_listed_and_can_be_sent_from_the_dashboard(rig, chat):
    api = rig.workspace("api").connect()
    chat.say("one", 900)
    chat.say("two", 900)

    dashboard = status(chat)
    assert dashboard.text.startswith("2 held · 1 idle") and "“one” and 1 more" in dashboard.text
    [dialog] = chat.open(dashboard, "📥 2 held messages …")
    chat.tap(dialog, "Send to A api")

    assert api.run_all() == ["one", "two"] and "held" not in status(chat).text
    assert chat.tap(dashboard, "📥 2 held messages …") == "Nothing is held any more."


def test_each_change_to_held_messages_wakes_the_dashboard(rig):
    place, writes = Place(OWNER, None), [rig.tx, rig.tx, rig.tx]
    unrouted.add(writes[0], UserMessage("m", "one", Origin(place, 1)))
    unrouted.edit(writes[1], "m", "two")
    unrouted.pop_all(writes[2], place)

    assert [signals.RECORDS in tx.wakes for tx in writes] == [True] * 3


@pytest.mark.parametrize(
    ("first", "last", "group"), [("/snooze", "/settle", "settled"), ("/settle", "/snooze", "snoozed")]
)
def test_of_settling_and_snoozing_the_later_counts(rig, chat, first, last, group):
    api = rig.workspace("api").connect()
    api.say(first)
    api.say(last)

    dashboard = status(chat)
    assert dashboard.text.startswith(f"1 {group}\n")
    chat.tap(dashboard, "Unsettle" if group == "settled" else "Wake")
    assert status(chat).text.startswith("1 idle\n")


def test_a_workspace_that_is_stored_as_both_is_listed_as_settled(rig, chat):
    api = rig.workspace("api").connect()
    engine.execute(rig.tx, Snooze(api.id, 2**40))
    both = replace(records.workspace(rig.db, api.id), settled_at=1)
    rig.db.execute("UPDATE workspaces SET body = ?", (to_json(both),))

    assert status(chat).text.startswith("1 settled\n")


def test_a_full_dashboard_is_one_message(rig, chat):
    rig.now = 1e9
    for number in range(26):
        workspace = rig.workspace(f"{number} {'x' * 40}")
        for command in ("/pin", "waits", "/snooze 2009-01-01"):
            workspace.say(command)
        rig.say("held " * 50, 900 + number)

    assert len(records.workspaces(rig.db)) == 26
    assert status(chat).text.startswith("26 held · 26 snoozed")


def in_state(steps):
    rig = Rig()
    api = rig.workspace("api").connect()
    actions = {
        "start": lambda: (api.sync(), api.start_turn(), api.report()),
        "ask": lambda: (api.ask_approval("r"), api.report()),
        "crash": lambda: (api.crash(), api.report()),
        "leave": api.disconnect,
    }
    for step in steps.split():
        actions[step]() if step in actions else api.say(step)
    return Chat(rig)


@pytest.mark.parametrize(
    "steps",
    [
        *("", "work", "work leave", "work start", "work start leave", "work start ask"),
        *("work start ask leave", "work start ask /archive", "work start crash", "work start /snooze"),
        *("/settle", "/archive", "/pin"),
    ],
)
def test_no_button_of_the_dashboard_or_a_menu_is_refused(steps):
    def menu(chat):
        [card] = chat.open(status(chat), "A api …")
        return chat.open(card, "More…")[0] if "More…" in card.buttons else card

    for show in (status, menu):
        labels = list(show(in_state(steps)).buttons)
        assert labels
        for label in labels:
            chat = in_state(steps)
            message, before = show(chat), dump(chat.rig.db)
            toast = chat.tap(message, label)
            assert dump(chat.rig.db) != before, toast  # A refused tap changes nothing.
