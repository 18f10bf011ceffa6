"""What the user types to manage a workspace: the reply to a dialog, or a name after a command."""

import pytest

from topicbus_leader.store import records


@pytest.fixture
def api(rig):
    rig.now = 1e9
    return rig.workspace("api").connect()


def dialog_for(chat, api, label):
    return chat.open(chat.say("/workspace", api.thread_id)[0], label)[0]


def test_a_title_is_asked_for_with_a_forced_reply(rig, chat, api):
    dialog = dialog_for(chat, api, "Title…")
    assert (dialog.sent.reply_hint, dialog.buttons) == ("The new title", {})

    chat.say("The shop", reply_to=dialog)
    assert records.workspace(rig.db, api.id).title == "The shop" and api.run_all() == []


def test_a_refusal_forces_a_reply_again_until_the_user_cancels(chat, api):
    first = dialog_for(chat, api, "Project…")
    [again] = chat.say("nowhere", reply_to=first)

    assert again.text.startswith("No project is named nowhere") and again.sent.reply_hint == "The new project"
    assert chat.say("Cancel", reply_to=again)[0].text == "Cancelled."
    assert chat.say("root", reply_to=first)[0].text == "Already answered: Cancelled."
    assert api.run_all() == []


def test_a_reply_to_a_dialog_whose_send_was_never_recorded_does_not_reach_the_agent(rig, chat, api):
    dialog = dialog_for(chat, api, "Title…")
    rig.db.execute("DELETE FROM messages WHERE message_id = ?", (dialog.message_id,))

    chat.say("The shop", reply_to=dialog)
    assert records.workspace(rig.db, api.id).title == "The shop" and api.run_all() == []


@pytest.mark.parametrize("in_other_topic", [False, True])
@pytest.mark.parametrize(
    ("argument", "seconds"),
    [("my shop", 3600), ("my shop 2h", 7200), ("“my shop” for 1h 30m", 5400), ("b 2h", 7200)],
)
def test_snooze_takes_a_name_and_a_time(rig, chat, api, argument, seconds, in_other_topic):
    shop = rig.workspace("my shop")
    chat.say(f"/snooze {argument}", api.thread_id if in_other_topic else None)

    snoozed = {each.id: each.snoozed_until for each in records.workspaces(rig.db)}
    assert snoozed == {api.id: None, shop.id: rig.now + seconds}


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("/snooze", "Or name one: /snooze NAME"),
        ("/snooze 2h", "Or name one: /snooze NAME"),
        ("/settle", "Or name one: /settle NAME.\n\nA · api"),
        ("/snooze nobody 2h", "No workspace is named nobody. There are: A api."),
        ("/snooze api soon", "'soon' was not understood as a time"),
        ("/stop nobody", "No workspace is named nobody"),
        ('/pin "api"', "Pinned api."),
        ("/wake api", "Woke api."),
        ("/queue api", "1. work"),
        ("/stop api", "Asked api to stop."),
        ("/clear api", "Drop 1 waiting prompt of api?"),
        ("/disconnect api", "Stop the follower of api?"),
    ],
)
def test_commands_outside_the_topics(chat, api, command, words):
    api.say("work")

    assert words in chat.say(command)[0].text


def test_in_a_topic_a_time_or_another_word_is_no_name(rig, chat, api):
    api.say("/snooze 2h")
    assert records.workspace(rig.db, api.id).snoozed_until == rig.now + 7200
    assert chat.say("/stop now", api.thread_id)[0].text == "Nothing is running."
