"""Messages are sent in order and at Telegram's pace, whatever becomes of a call."""

import pytest

from tests.support.cluster import query, wait_for

REPEAT = "\n\n(possible repeat)"


def is_answer(params):
    return params["text"].startswith("echo: ")


def test_a_message_that_telegram_will_not_take_is_parked_and_leaves_a_mark(cluster, api):
    assert "refused the message" in api.ask('value "\\u0001"').text
    assert [item["kind"] for item in cluster.status()["parked"]] == ["message"]


def test_a_429_is_waited_out_in_full_also_by_the_next_leader(cluster, leader, api):
    fault = cluster.sim.fail("429", "sendMessage", retry_after=4, when=is_answer)
    prompt = api.say("patience")
    wait_for(lambda: fault.hits and query(cluster.home.store, "SELECT state FROM outbox") == "pending")
    leader.kill()
    cluster.lead()

    assert api.reply_to(prompt).text == "echo: patience"
    refused, sent = cluster.sim.calls("sendMessage")[-2:]
    assert sent.at - refused.at >= 4


@pytest.mark.parametrize("fault", ["502", "500", "html"])
def test_answers_outlast_an_outage_and_keep_their_order(cluster, api, fault):
    cluster.sim.fail(fault, "sendMessage", seconds=5 if fault == "502" else 0.5)
    api.say("one"), api.say("two")

    api.hears("echo: two")
    assert api.answers == ["echo: one" + REPEAT, "echo: two"]
    assert len(cluster.sim.calls("sendMessage")) < 12


@pytest.mark.parametrize("fault", ["lost_reply", "hang_after"])
def test_after_an_unknown_outcome_the_answer_goes_again_marked(cluster, fault):
    cluster.configure(request_timeout=3)
    cluster.lead()
    api = cluster.follow("api")
    cluster.sim.fail(fault, "sendMessage", when=is_answer)
    api.say("once")

    api.hears("possible repeat")
    assert api.answers == ["echo: once", "echo: once" + REPEAT]


def test_a_send_that_never_left_is_not_marked(cluster, leader, api):
    prompt = api.hold()
    cluster.sim.stop()
    leader.wait_for_log("Cannot fetch updates")
    api.release()
    cluster.has_problem("Messages are kept")
    cluster.sim.start()

    assert api.reply_to(prompt).text == "echo: hold"
    wait_for(lambda: cluster.status()["problems"] == [])


def test_a_stuck_topic_delays_no_other(cluster, api):
    web = cluster.follow("web")
    stuck = api.topic.thread_id
    fault = cluster.sim.fail(
        "hang", "sendMessage", times=None, when=lambda p: p["message_thread_id"] == stuck
    )
    api.say("into the void")
    wait_for(lambda: fault.hits)

    assert web.ask("hi").text == "echo: hi"
    assert api.answers == []


@pytest.mark.parametrize("stray", [False, True], ids=["refused", "lands outside"])
def test_an_answer_for_a_deleted_topic_arrives_in_a_new_one(cluster, api, stray):
    api.hold()
    old = api.topic
    cluster.user.delete_topic(old)
    if stray:
        cluster.sim.fail("stray", "sendMessage")
    api.release()

    api.hears("echo: hold")
    assert api.status["thread_id"] == api.topic.thread_id != old.thread_id
    assert len(cluster.outside_topics()) == stray
    assert api.ask("and now").text == "echo: and now"


def test_a_blocked_bot_holds_its_answers_and_says_so(cluster, api):
    prompt = api.hold()
    cluster.user.block_bot()
    api.release()
    cluster.has_problem("blocked by the user")
    assert api.status["unsent"] == 1

    cluster.user.unblock_bot()
    cluster.user.say("/start")
    assert api.reply_to(prompt).text == "echo: hold"


def test_a_lost_reply_to_creating_a_topic_makes_no_second_one(cluster, leader):
    cluster.sim.fail("lost_reply", "createForumTopic")
    cluster.sim.fail("502", "createForumTopic")
    api = cluster.follow("api")

    api.hears("slot A")
    assert len(cluster.sim.topics(cluster.chat_id)) == len(cluster.sim.calls("createForumTopic")) == 1
    assert api.ask("hi").text == "echo: hi"


@pytest.mark.long
def test_default_pacing_keeps_to_a_message_a_second_and_topics_take_turns(cluster):
    cluster.configure(send_rate="")
    cluster.lead()
    api, web = cluster.follow("api"), cluster.follow("web")
    for number in range(12):  # A backlog that outlasts any stall before the next prompt.
        api.say(f"api {number}")
    wait_for(lambda: len(api.started) == 12)
    web.say("web")

    api.hears("api 11")
    sends = cluster.sim.calls("sendMessage")
    assert "echo: web" in [call.params["text"] for call in sends[:-1]]
    # Fifteen sends and two topics, less a burst of three; one more second is slack for a slow first call.
    assert sends[-1].at - cluster.sim.calls("createForumTopic")[0].at >= 13


def test_a_refusal_of_the_whole_chat_holds_answers_and_replies_and_is_named(cluster, api):
    prompt = api.hold()
    cluster.sim.set_chat_refusal(cluster.chat_id, "PEER_FLOOD")
    api.release()
    command = cluster.user.say("/help")
    assert "PEER_FLOOD" in cluster.has_problem("sending to api")
    assert "has limited this bot" in cluster.has_problem("sending to chat")

    cluster.sim.set_chat_refusal(cluster.chat_id, None)
    assert api.reply_to(prompt).text == "echo: hold" and cluster.reply_to(command)
    assert cluster.status()["parked"] == []


def test_with_default_settings_a_chatty_agent_s_request_and_the_dashboard_come_within_a_few_calls(cluster):
    cluster.configure(send_rate="", activity="", dashboard="")
    cluster.lead()
    api = cluster.follow("api")
    api.say("chatter 200")
    question = api.hears("Which?")
    posts = api.saying("post ")
    assert "\n\n".join(post.text for post in posts) == "\n\n".join(f"post {n}" for n in range(200))
    assert len(posts) < 20 and posts[-1].message_id < question.message_id

    wait_for(lambda: any("needs you" in message.text for message in cluster.sim.messages(cluster.chat_id)))
    cluster.user.tap(question, "Yes")
    assert not api.hears("chose Yes").silent
    wait_for(lambda: not any(message.buttons for message in api.messages))


def test_a_clean_stop_during_a_topic_s_checks_repeats_no_message(cluster, leader, api):
    wait_for(cluster.has_sent_all)
    cluster.sim.fail("stray", "sendMessage")
    check = cluster.sim.fail("hang", "editMessageReplyMarkup")
    api.say("one")
    wait_for(lambda: check.hits)
    leader.stop()
    cluster.lead()
    wait_for(cluster.has_sent_all)
    assert len([call for call in cluster.sim.calls("sendMessage") if "echo: one" in call.params["text"]]) == 1
