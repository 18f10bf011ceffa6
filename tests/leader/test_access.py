"""Only allowed users drive agents, whichever kind of update they send and however it is batched."""

import pytest

from tests.leader.rig import Rig

STRANGER = {"from": {"id": 8}}
OTHER_GROUP = {"chat": {"id": -5, "type": "supergroup"}}


@pytest.mark.parametrize("text", ["a plain prompt takes the batch path", "/compact takes the single path"])
@pytest.mark.parametrize(("fields", "runs"), [({}, True), (STRANGER, False), (OTHER_GROUP, False)])
def test_a_message_runs_only_from_an_allowed_user_in_the_right_chat(text, fields, runs):
    rig = Rig()
    api = rig.workspace("api").connect()
    rig.send_all()

    rig.say(text, api.thread_id, **fields)

    assert rig.texts() == []
    assert api.run_all() == [text] * runs


def test_a_stranger_s_edit_reaction_and_tap_change_nothing():
    rig = Rig()
    api = rig.workspace("api").connect()
    prompt = api.say("a")
    [skip] = api.reply_to("/queue").buttons

    rig.edit(prompt | STRANGER, "changed")
    rig.react(prompt, "👎", user_id=8)

    assert rig.tap(skip.data, user_id=8) == "Only allowed users can answer this."
    assert api.run_all() == ["a"]
