"""What can go wrong with fetching updates, and with the bot itself."""

import json

import pytest

from tests.support.cluster import wait_for


def test_every_poll_names_its_update_kinds(cluster, api):
    api.ask("hi")
    assert all("callback_query" in call.params["allowed_updates"] for call in cluster.sim.calls("getUpdates"))


@pytest.mark.parametrize("fault", ["502", "html", "lost_reply", "hang", "hang_after", "429"])
def test_polling_recovers_and_each_prompt_runs_once(cluster, fault):
    cluster.configure(request_timeout=2, poll_timeout=1)
    cluster.lead()
    api = cluster.follow("api")
    struck = cluster.sim.fail(fault, "getUpdates", times=1 if "hang" in fault else 2)
    api.say("one")
    wait_for(lambda: struck.hits)
    api.say("two")

    api.hears("echo: two")
    assert api.started == ["one", "two"]


def test_a_leader_starts_during_an_outage(cluster):
    outage = cluster.sim.fail("502", times=None)
    cluster.spawn("leader")
    api = cluster.workspace("api").start(wait=False)
    api.process.wait_for_log("no topic yet")
    cluster.has_problem("Bad Gateway")

    outage.clear()
    api.hears("slot A")


def test_a_rival_poller_is_named_and_not_fought_in_a_tight_loop(cluster, leader, api):
    rival = cluster.spawn("leader", TOPICBUS_PROFILE="rival", TOPICBUS_OWNER="")
    cluster.has_problem("Another program polls with this token")
    wait_for(lambda: sum(call.status == 409 for call in cluster.sim.calls("getUpdates")) >= 3)
    conflicts = [call for call in cluster.sim.calls("getUpdates") if call.status == 409]
    assert cluster.sim.calls("getUpdates")[-1].at - conflicts[1].at >= 2

    rival.stop()
    assert api.ask("hi").text == "echo: hi"
    assert cluster.status()["problems"] == []


def test_a_webhook_is_named_and_left_alone(cluster, api):
    cluster.sim.set_webhook("https://example.invalid/hook")
    cluster.has_problem("has a webhook")

    cluster.sim.set_webhook(None)
    assert api.ask("hi").text == "echo: hi"
    assert cluster.sim.calls("deleteWebhook") == []


def test_with_a_revoked_token_answers_wait_for_the_new_one(cluster, leader, api):
    prompt = api.hold()
    cluster.env["TELEGRAM_BOT_TOKEN"] = cluster.sim.revoke_token()
    api.release()
    cluster.has_problem('sending to api fails. Telegram says "Unauthorized". The token is wrong or revoked')

    leader.stop()
    cluster.lead()
    assert api.reply_to(prompt).text == "echo: hold"


@pytest.mark.parametrize("lower_by", [1, 5, 100_000])
def test_update_ids_may_restart_lower(cluster, lower_by):
    cluster.configure(poll_timeout=1)
    cluster.lead()
    api = cluster.follow("api")
    cluster.sim.restart_update_ids(5_000_000)
    api.ask("before")
    if lower_by < 10:  # Telegram would honour the old offset and drop these, so it must be gone by now.
        wait_for(lambda: "offset" not in cluster.sim.calls("getUpdates")[-1].params)
    cluster.sim.restart_update_ids(5_000_000 - lower_by)

    api.ask("one"), api.ask("two")
    assert api.started == ["before", "one", "two"]


@pytest.mark.parametrize("in_group", [False, True], ids=["private chat", "forum"])
def test_another_bot_takes_over_the_workspaces_and_their_answers(cluster, in_group):
    if in_group:
        cluster.use_group()
    leader = cluster.lead()
    api = cluster.follow("api")
    api.hold()
    leader.stop()
    cluster.env["TELEGRAM_BOT_TOKEN"] = cluster.sim.replace_bot()
    api.release()

    cluster.lead()
    api.hears("echo: hold")
    assert api.ask("hi").text == "echo: hi"
    assert len(cluster.sim.topics(cluster.chat_id)) == 1


def test_workspaces_follow_a_changed_chat(cluster, leader, api):
    leader.stop()
    cluster.use_group()
    cluster.lead()

    api.hears("goes on in this topic")
    assert api.ask("hi").text == "echo: hi"


def test_an_update_that_makes_no_sense_is_parked_and_blocks_nothing(cluster, api):
    message = {"message_id": 900, "date": 1, "chat": {"id": cluster.chat_id}, "from": {"id": cluster.user.id}}
    message |= {"message_thread_id": api.topic.thread_id, "is_topic_message": True}
    for body in (
        {"message": "nonsense \x1b[2J"},
        {"hologram": {}},
        {"message": message | {"text": "\ud83d"}},
    ):
        cluster.sim.inject_update(body)
    assert api.ask("hi").text == "echo: hi"

    assert [(item["id"], item["kind"]) for item in cluster.status()["parked"]] == [
        (n, "update") for n in (1, 2, 3)
    ]
    assert "hologram" in cluster.run("status").stdout and "hologram" in cluster.run("parked").stdout
    shown = cluster.run("parked", "show", "1").stdout
    assert "nonsense" in shown and "\x1b" not in shown
    for words, cause in (
        ("retry 2", "still cannot"),
        ("drop 1 9", "Nothing is parked as 9"),
        ("show 9", "Nothing"),
    ):
        done = cluster.run("parked", *words.split())
        assert done.returncode == 1 and cause in done.stderr
    assert cluster.run("parked", "drop", "1").stdout == "Dropped 1 item.\n"
    assert [item["id"] for item in json.loads(cluster.run("parked", "--json").stdout)] == [2, 3]


def test_status_says_when_the_bot_cannot_hear_its_group(cluster):
    def problems():
        return " ".join(cluster.status()["problems"])

    cluster.use_group()
    cluster.sim.set_bot_status(cluster.chat_id, "member")
    cluster.lead()
    wait_for(lambda: "sees only commands and replies" in problems())

    cluster.sim.set_bot_status(cluster.chat_id, "kicked")
    wait_for(lambda: "is not in its group" in problems())
    cluster.sim.set_bot_status(cluster.chat_id, "administrator")
    wait_for(lambda: "its group" not in problems())
