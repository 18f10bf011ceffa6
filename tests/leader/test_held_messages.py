"""A 👎 drops a message that is held because no workspace is where it was written."""

from topicbus_leader.store import unrouted


def test_only_the_message_with_the_reaction_is_dropped(rig, chat):
    api = rig.workspace("api").connect()
    wrong, _ = rig.say("wrong"), rig.say("right")
    dialog = chat.send_all()[-1]
    rig.react(wrong, "👎")

    [said] = chat.send_all()
    assert "Dropped" in said.text and said.sent.reply_to.message_id == wrong["message_id"]
    assert chat.tap(dialog, "Send to A api") == "➡️ Sent 1 message to api." and api.run_all() == ["right"]


def test_any_part_drops_a_whole_paste_and_the_last_drop_closes_the_buttons(rig, chat):
    rig.workspace("api")
    rig.say("a" * 4096)
    last_part = rig.say("the rest")
    [dialog] = chat.send_all()
    rig.react(last_part, "👎")
    chat.send_all()

    assert unrouted.count(rig.db) == 0 and "Dropped" in dialog.text and not dialog.buttons


def test_a_stranger_s_reaction_or_another_emoji_drops_nothing(rig):
    message = rig.say("keep")
    rig.react(message, "👎", user_id=8)
    rig.react(message, "👍")

    assert unrouted.count(rig.db) == 1
