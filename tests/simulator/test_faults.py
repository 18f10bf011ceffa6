"""Injected faults and flood limits."""

import pytest

from tests.simulator.client import Api
from topicbus_simulator import Simulator


def status(api, chat_id, text="x"):
    return api.begin("sendMessage", chat_id=chat_id, text=text).reply().status


@pytest.mark.parametrize(
    ("kind", "code", "body"),
    [
        ("429", 429, b'"parameters": {"retry_after": 120}'),
        ("500", 500, b'"Internal Server Error: restart"'),
        ("502", 502, b'"description": "Bad Gateway"'),
        ("html", 502, b"<html>"),
    ],
)
def test_a_refusing_fault_strikes_once_and_executes_nothing(sim, api, chat, kind, code, body):
    fault = sim.fail(kind, "sendmessage", retry_after=120)
    api("getMe")

    reply = api.begin("sendMessage", chat_id=chat, text="refused").reply()
    api.send("next")

    assert (reply.status, fault.hits) == (code, 1)
    assert body in reply.body
    assert reply.headers.get("Retry-After") == ("120" if kind == "429" else None)
    assert [message.text for message in sim.messages(chat)] == ["next"]
    assert [call.status for call in sim.calls("sendMessage")] == [code, 200]


@pytest.mark.parametrize(("kind", "posted"), [("lost_reply", 1), ("hang", 0), ("hang_after", 1)])
def test_a_silent_fault_never_answers(sim, api, chat, kind, posted):
    sim.fail(kind)
    request = api.arrived("sendMessage", chat_id=chat, text="x")
    assert len(sim.messages(chat)) == posted
    if kind != "lost_reply":
        sim.stop()

    with pytest.raises(ConnectionError):
        request.reply()
    assert sim.calls()[0].status is None


def test_a_stray_send_lands_outside_even_a_deleted_topic(sim, api, chat):
    topic = sim.owner.create_topic("api")
    sim.owner.delete_topic(topic)
    fault = sim.fail("stray")
    api.send("threadless")
    api("sendChatAction", chat_id=chat, message_thread_id=topic.thread_id, action="typing")
    assert fault.hits == 0

    assert "message_thread_id" not in api.send("stray", message_thread_id=topic.thread_id)
    assert [message.text for message in sim.messages(chat)] == ["threadless", "stray"]


def test_seconds_count_from_the_first_hit(sim, api, chat, clock):
    sim.fail("502", seconds=5)
    seen = []
    for seconds in (100, 4, 1):
        clock.advance(seconds)
        seen.append(status(api, chat))

    assert seen == [502, 502, 200]


def test_a_fault_follows_its_predicate_until_it_is_cleared(sim, api, chat):
    fault = sim.fail("500", times=None, when=lambda params: "answer" in params["text"])
    api("getMe")

    assert [status(api, chat, text) for text in ("answer", "other", "answer")] == [500, 200, 500]
    fault.clear()
    sim.fail("502", times=None)
    sim.clear_faults()
    assert (status(api, chat, "answer"), fault.hits) == (200, 2)


def test_a_misspelt_fault_is_an_error(sim):
    with pytest.raises(ValueError, match="unknown fault"):
        sim.fail("503")
    with pytest.raises(ValueError, match="no method"):
        sim.fail("500", "sendMesage")


def test_flood_limits_are_off_by_default(sim, api):
    group = sim.add_group("Team")

    assert {status(api, group) for _ in range(40)} == {200}


def test_a_flooded_group_gets_429_for_a_long_wait_and_a_slow_reply_for_a_short_one(clock):
    with Simulator(flood_limits=True, clock=clock) as sim:
        api, group = Api(sim), sim.add_group("Team")
        api("createForumTopic", chat_id=group, name="shares the budget")
        assert {status(api, group) for _ in range(19)} == {200}

        assert api.error("sendMessage", chat_id=group, text="x") == (429, "Too Many Requests: retry after 60")
        assert status(api, sim.owner.id) == 200
        clock.advance(59.75)
        assert status(api, group) == 200

        api("getMe")
        assert sim.calls()[-1].at - sim.calls()[-2].at >= 0.24
        assert sim.throttled_calls() == 2


def test_no_thread_refuses_sends_to_a_topic_that_exists_and_nothing_else(sim, api, chat):
    topic = {"chat_id": chat, "message_thread_id": sim.owner.create_topic("api").thread_id}
    sim.fail("no_thread", times=None)

    assert api.refusal("sendMessage", **topic, text="hi") == "message thread not found"
    assert api.refusal("editForumTopic", **topic, name="api") == "TOPIC_NOT_MODIFIED"
    assert api.send("outside")["text"] == "outside"


def test_a_call_can_be_refused_with_any_reason_or_ignored(sim, api, chat):
    sim.fail("400", "sendMessage", reason="SOMETHING_NEW"), sim.fail("ignored", "sendMessage")

    assert api.refusal("sendMessage", chat_id=chat, text="hi") == "SOMETHING_NEW"
    assert api.send() is True and sim.messages(chat) == []
    with pytest.raises(ValueError, match="needs a `reason`"):
        sim.fail("400")


def test_a_whole_chat_can_be_refused(sim, api, chat):
    sim.set_chat_refusal(chat, "group chat was upgraded to a supergroup chat", migrate_to_chat_id=-1005)
    reply = api.begin("createForumTopic", chat_id=chat, name="api").reply()
    assert (reply.status, reply.json["parameters"]) == (400, {"migrate_to_chat_id": -1005})

    sim.set_chat_refusal(chat, None)
    assert api.send("hi")["text"] == "hi"


def test_a_rename_to_the_same_name_can_post_a_notice(sim, api, chat):
    topic = sim.owner.create_topic("api")
    api.drain()
    sim.set_same_name_notices(True)

    assert api("editForumTopic", chat_id=chat, message_thread_id=topic.thread_id, name="api") is True
    assert [update["message"]["forum_topic_edited"] for update in api.drain()] == [{"name": "api"}]
