"""Queue changes where they meet approvals, handoffs, retries and a lost store."""

import pytest

from tests.leader.rig import empty_store
from topicbus_leader.model.commands import EndTurn
from topicbus_leader.model.state import TurnState
from topicbus_leader.store import engine, parked
from topicbus_leader.turns import approvals
from topicbus_leader.workspaces.declare_gone import declare_gone
from topicbus_shared.journal.schema import JOURNAL_SCHEMA


@pytest.fixture
def api(rig):
    return rig.workspace("api").connect()


def queue(workspace, texts):
    return [workspace.say(text) for text in texts]


@pytest.mark.parametrize("drop", ["👎", "/clear"])
def test_dropping_a_waiting_prompt_leaves_the_running_turn_s_approval_open(rig, api, drop):
    _, waiting = queue(api, "ab")
    api.deliver(), api.start_turn(), api.ask_approval("r1"), api.report()

    rig.tap(api.reply_to(drop).buttons[0].data) if drop == "/clear" else rig.react(waiting, drop)
    api.sync()

    [allow] = rig.open_buttons("choose:").values()
    assert "needs you" in api.reply_to("/workspace list").text.text
    assert rig.tap(allow) == "✅ Allow"
    assert [answer.request_id for answer in api.deliver()] == ["r1"]


def test_an_approval_expires_with_its_own_turn(rig, api):
    api.say("a"), api.deliver(), api.start_turn(), api.ask_approval("r1"), api.report()
    [allow] = rig.open_buttons("choose:").values()

    api.end_turn(), api.report()

    assert not rig.open_buttons("choose:")
    assert "No longer needed" in rig.tap(allow)


def test_moving_ahead_replies_with_the_true_place_and_offers_only_buttons_that_move(rig, api):
    a, _, c = queue(api, "abc")
    rig.react(c, "👍"), api.sync()
    assert rig.texts()[-1] == "⏫ Moved ahead, to place 1 of the queue."
    assert [button.label for button in api.reply_to("/queue").buttons if "ahead" in button.label] == [
        "Move 3 ahead"
    ]

    rig.react(a, "👍"), api.sync()

    assert rig.texts() == ["It stays in place 2 of the queue: prompts that were moved earlier go first."]
    assert api.run_all() == ["c", "a", "b"]


@pytest.mark.parametrize("leader_knows", [True, False])
def test_moving_a_prompt_ahead_twice_does_not_put_it_back(rig, api, leader_knows):
    _, b, c = queue(api, "abc")
    rig.react(c, "👍"), rig.react(b, "👍")
    if leader_knows:
        api.sync()

    rig.react(c, "👍")

    assert api.run_all() == ["c", "b", "a"]


@pytest.mark.parametrize("source_is", ["online", "out of reach", "never served"])
def test_a_handoff_keeps_the_queue_s_order(rig, api, source_is):
    source = rig.workspace("web")
    if source_is != "never served":
        source.connect()
    if source_is == "out of reach":
        source.disconnect()
    _, b, c = queue(source, "abc")
    rig.react(c, "👍"), rig.react(b, "👍")

    source.say("/move api")
    if source_is == "online":
        source.sync()

    assert api.run_all() == ["c", "b", "a"]


@pytest.mark.parametrize("loss", ["declared gone", "journal wiped"])
def test_prompts_that_are_delivered_again_stay_moved_ahead(rig, api, loss):
    api.sync(), api.disconnect()
    _, b, c, d = queue(api, "abcd")
    rig.react(c, "👍"), rig.react(b, "👍")

    if loss == "declared gone":
        declare_gone(rig.tx, "api")
    else:
        api.journal = empty_store(JOURNAL_SCHEMA)
    api.connect().sync()
    rig.react(d, "👍"), api.sync()

    assert api.reply_to("/queue").text.text == "1. c\n2. b\n3. d\n4. a"
    assert api.run_all() == ["c", "b", "d", "a"]
    assert sum("Moved ahead" in message.text.text for message in rig.sent) == 3


@pytest.mark.parametrize(("gesture", "runs"), [("👎", ["b"]), ("👍", ["a", "b"]), ("edit", ["b", "new"])])
def test_a_prompt_that_waits_again_after_retry_can_be_changed(rig, api, gesture, runs):
    a, _ = queue(api, "ab")
    api.deliver(), api.start_turn(), api.crash(), api.report()
    [retry] = rig.open_buttons("retry:").values()
    rig.tap(retry)

    rig.edit(a, "new") if gesture == "edit" else rig.react(a, gesture)

    assert api.run_all() == runs


def test_an_edit_keeps_a_continued_turn_s_warning(rig, api):
    prompt = api.say("a")
    api.deliver(), api.start_turn(), api.crash(), api.report()
    [notice] = rig.open_buttons("retry:")
    rig.tap(notice.buttons[1].data)

    rig.edit(prompt, "new")

    [text] = api.run_all()
    assert "do not repeat it" in text and text.endswith("\n\nnew")


def test_an_approval_that_an_older_leader_left_open_is_expired_with_its_ended_turn(rig, api):
    api.say("a"), api.deliver(), api.start_turn(), api.ask_approval("r1"), api.report()
    approvals.expire_left_over(rig.tx)
    assert rig.open_buttons("choose:")
    engine.execute(rig.tx, EndTurn(api.id, api.running.id, TurnState.STOPPED))

    approvals.expire_left_over(rig.tx)

    assert not rig.open_buttons("choose:")


def test_a_deleted_workspace_s_parked_prompts_do_not_void_its_later_ones(rig):
    web = rig.workspace("web")
    queue(web, "ab")
    rig.tap(web.reply_to("/delete").buttons[0].data)
    rig.say("/workspace create / name=web")
    _, d = queue(web, "cd")

    rig.react(d, "👎")

    assert web.connect().run_all() == ["c"]
    assert [item.text for item in parked.every(rig.db)] == ["a", "b"]
