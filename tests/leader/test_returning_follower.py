"""A process that left cleanly and serves its workspace again counts as a new follower."""

import pytest

from tests.leader.rig import CONTEXT
from topicbus_leader.store import bindings, fences, records
from topicbus_leader.topics import cleanup
from topicbus_leader.workspaces.declare_gone import declare_gone


@pytest.fixture
def api(rig):
    api = rig.workspace("api").connect()
    rig.send_all()
    return api


@pytest.mark.parametrize("served_again", [False, True])
def test_a_review_deletes_only_a_topic_that_has_not_been_served_since(rig, api, served_again):
    api.say_goodbye()
    review = cleanup.review(rig.tx, CONTEXT.home)
    assert [entry.name for entry in review.candidates] == ["api"]
    if served_again:
        api.connect().say_goodbye()

    cleanup.confirm(rig.tx, CONTEXT.home, review.id)

    blocked = [entry.reason for entry in cleanup.result(rig.db, review.id).blocked]
    assert blocked == ["it has changed since the review"] * served_again
    assert bool(fences.active(rig.db)) != served_again


def test_it_calls_off_the_deletion_that_it_asked_for_when_it_left(rig, api):
    api.say_goodbye(on_exit="delete")
    assert bindings.require(rig.db, api.id).on_exit is bindings.ExitAction.DELETE

    api.connect()

    assert bindings.require(rig.db, api.id).on_exit is None


@pytest.mark.parametrize("had_left", [False, True])
def test_it_undoes_a_deletion_but_a_follower_that_only_reconnects_is_told_to_exit(rig, api, had_left):
    api.say_goodbye() if had_left else api.disconnect()
    rig.tap(api.reply_to("/delete").buttons[0].data)

    told_to_exit = bool(api.connect().deliver())

    assert told_to_exit == records.workspace(rig.db, api.id).deleted == (not had_left)


def test_one_that_was_only_declared_gone_is_still_told_to_exit(rig, api):
    api.disconnect(), declare_gone(rig.tx, "api")
    rig.tap(api.reply_to("/delete").buttons[0].data)

    assert api.connect().deliver()
    assert records.workspace(rig.db, api.id).deleted


def test_one_that_was_declared_gone_and_returns_outdates_a_review(rig, api):
    api.disconnect(), declare_gone(rig.tx, "api"), rig.send_all()
    review = cleanup.review(rig.tx, CONTEXT.home)
    api.connect().say_goodbye()

    cleanup.confirm(rig.tx, CONTEXT.home, review.id)

    assert [entry.name for entry in cleanup.result(rig.db, review.id).blocked] == ["api"]


def test_a_reconnection_leaves_an_open_dialog_valid(rig, api):
    disconnect = api.reply_to("/disconnect").buttons[0].data
    api.disconnect(), api.connect()

    assert "Disconnecting" in rig.tap(disconnect)
