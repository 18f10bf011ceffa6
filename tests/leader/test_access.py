"""Only allowed users drive agents, whichever kind of update they send and however it is batched."""

import pytest

from tests.leader.rig import CHAT, OWNER, Rig
from topicbus_leader.chat import router
from topicbus_leader.model.context import LeaderContext
from topicbus_leader.store import pairing_state
from topicbus_shared.config.home import Home
from topicbus_shared.config.pairing import new_code
from topicbus_shared.config.settings import Settings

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


def test_a_pairing_code_is_taken_as_plain_text_in_an_old_topic(tmp_path):
    rig, home = Rig(), Home(tmp_path / "config.toml", tmp_path)
    code = new_code(home)
    message = {
        "message_id": 1,
        "from": {"id": OWNER},
        "chat": CHAT,
        "date": int(code.made_at),
        "text": code.text,
    }
    message |= {"message_thread_id": rig.workspace("api").thread_id, "is_topic_message": True}

    router.route_batch(
        rig.tx, [{"update_id": 1, "message": message}], LeaderContext(home, Settings(token="1:x"))
    )

    assert pairing_state.owner(rig.db).user_id == OWNER


def test_a_stranger_s_edit_reaction_and_tap_change_nothing():
    rig = Rig()
    api = rig.workspace("api").connect()
    prompt = api.say("a")
    [skip] = api.reply_to("/queue").buttons

    rig.edit(prompt | STRANGER, "changed")
    rig.react(prompt, "👎", user_id=8)

    assert rig.tap(skip.data, user_id=8) == "Only allowed users can answer this."
    assert api.run_all() == ["a"]
