"""When a topic counts as deleted, and when the user is told of one that refuses messages."""

import pytest

from tests.leader.rig import OWNER
from topicbus_leader.model.address import Place
from topicbus_leader.store import bindings, outbox
from topicbus_leader.topics import lost_topics
from topicbus_leader.topics.lost_topics import PATIENCE_S, TopicCheck

SEND, MESSAGE, NAME = TopicCheck.SEND, TopicCheck.MESSAGE, TopicCheck.NAME
GONE = {SEND: False, NAME: False}
FOUND = {SEND: False, MESSAGE: True}


@pytest.fixture
def api(rig):
    rig.now = 1000.0
    return rig.workspace("api")


def place_of(workspace):
    return Place(OWNER, workspace.thread_id)


def refuse(workspace, sightings, after_s=0):
    """Judges a refused send. Returns whether the workspace has lost its topic."""
    rig = workspace.rig
    rig.now += after_s
    is_unbound = lost_topics.judge(rig.tx, place_of(workspace), sightings, send_was_refused=True)
    assert is_unbound == (bindings.require(rig.db, workspace.id).place is None)
    return is_unbound


def replace_topic(workspace):
    """Gives it a fresh topic, for which a message waits."""
    outbox.post(workspace.rig.tx, workspace.id, "an answer")
    assert refuse(workspace, GONE)
    workspace.thread_id += 1000
    bindings.attach_topic(workspace.rig.tx, workspace.id, workspace.thread_id)


@pytest.mark.parametrize(
    ("sightings", "at_once", "after_an_hour"),
    [
        ({SEND: False}, False, False),
        (FOUND | {NAME: True}, False, False),
        (GONE | {MESSAGE: True}, False, True),
        ({SEND: False, MESSAGE: False, NAME: True}, False, True),
        (GONE, True, True),
        ({SEND: False, MESSAGE: False}, True, True),
    ],
)
def test_it_takes_two_kinds_of_check(api, sightings, at_once, after_an_hour):
    assert refuse(api, sightings) == at_once
    assert refuse(api, sightings, 600) == at_once
    assert refuse(api, sightings, PATIENCE_S) == after_an_hour


def test_the_user_is_told_once_for_each_outage_and_not_of_a_blip(rig, api):
    web = rig.workspace("web")
    for _ in range(2):
        refuse(api, FOUND), refuse(api, FOUND, 1)
        assert rig.texts() == []
        for _ in range(10):
            refuse(api, FOUND, 60), refuse(web, FOUND)
        lost_topics.record_arrival(rig.tx, place_of(web))
        refuse(api, FOUND, 60)

        [notice] = rig.send_all()
        assert notice.place == Place(OWNER, None) and "the topic of api" in notice.text.text
        lost_topics.record_arrival(rig.tx, place_of(api))


@pytest.mark.parametrize("ending", ["a message arrives", "an hour passes", "nothing waits"])
def test_no_topic_is_replaced_while_a_fresh_one_has_taken_no_message(rig, api, ending):
    web = rig.workspace("web")
    replace_topic(api)
    assert not any(refuse(each, GONE, 60) for each in (api, web) * 5)

    if ending == "a message arrives":
        lost_topics.record_arrival(rig.tx, place_of(api))
    elif ending == "nothing waits":
        outbox.discard_lane(rig.tx, api.id)
    assert refuse(web, GONE, PATIENCE_S if ending == "an hour passes" else 0)


def test_a_deleted_topic_that_waits_its_turn_is_not_told_of(rig, api):
    web = rig.workspace("web")
    replace_topic(api)

    assert not refuse(web, GONE) and not refuse(web, GONE, 30)
    assert rig.texts() == ["an answer"]
