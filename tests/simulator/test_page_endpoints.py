"""The chat page's endpoints and their guards, without a browser."""

from importlib.resources import files
from urllib.parse import urlencode

import pytest

from tests.simulator.client import Pending, fetch
from topicbus_simulator import limits

FORM = {"Content-Type": "application/x-www-form-urlencoded"}


def act(sim, action, headers=None, **fields):
    return fetch(sim.page_url + action, urlencode(fields), FORM | (headers or {}))


@pytest.mark.parametrize("path", ["", "state", "static/app.js", "file/x", "say", "tap", "upload"])
def test_every_route_needs_the_secret(sim, chat, path):
    body = urlencode({"chat": chat, "text": "hi"}) if path in ("say", "tap", "upload") else None

    assert fetch(f"{sim.api_url}/chat/wrong/{path}", body, FORM).status == 403
    assert sim.messages(chat) == []


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "rebound.invalid"},
        {"Host": "127.0.0.1.rebound.invalid"},
        {"Origin": "http://other.invalid"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
    ],
    ids=str,
)
def test_a_foreign_host_or_origin_is_refused_even_with_the_secret_or_the_token(sim, api, chat, headers):
    assert fetch(sim.page_url, headers=headers).status == 403
    assert act(sim, "say", headers, chat=chat, text="hi").status == 403
    assert fetch(api.url("getMe"), headers=headers).status == 403
    assert (sim.messages(chat), sim.calls()) == ([], [])


def test_every_static_file_is_served_under_a_strict_policy_and_none_holds_the_token(sim):
    names = [f"static/{file.name}" for file in (files("topicbus_simulator") / "static").iterdir()]
    assert "static/app.js" in names

    for path in ["", "state", *names]:
        reply = fetch(sim.page_url + path)
        assert reply.status == 200
        assert reply.headers["Content-Security-Policy"].startswith("default-src 'none'; script-src 'self';")
        assert sim.token.partition(":")[2].encode() not in reply.body
    assert fetch(sim.page_url + "static/..%2Fpage.py").status == 404


def test_the_page_writes_as_the_owner_and_splits_a_long_paste(sim, chat):
    assert act(sim, "say", {"Origin": sim.api_url}, chat=chat, text="x" * 5003).status == 200

    assert [(m.sender.id, len(m.text)) for m in sim.messages(chat)] == [(chat, 4096), (chat, 907)]


def test_another_users_private_chat_is_out_of_reach(sim):
    other = sim.add_user("Ada")
    message = other.say("confidential")

    assert b"confidential" not in fetch(f"{sim.page_url}state?chat={other.id}").body
    assert act(sim, "say", chat=other.id, text="hi").status == 400
    assert act(sim, "tap", chat=other.id, message=message.message_id, data="x").status == 400


@pytest.mark.parametrize(
    "fields", [{}, {"text": " "}, {"text": "x", "thread": "x"}, {"text": "x", "thread": 9}]
)
def test_bad_input_gets_a_reason(sim, chat, fields):
    reply = act(sim, "say", chat=chat, **fields)

    assert reply.status == 400
    assert reply.json["error"]


def test_the_state_waits_for_a_change_and_holds_only_the_newest_messages(sim, api, monkeypatch):
    monkeypatch.setattr(limits, "PAGE_MESSAGES", 1)
    api.send("old")
    waiting = Pending(f"{sim.page_url}state?version={fetch(sim.page_url + 'state').json['version']}")
    api.send("new")

    state = waiting.reply().json

    assert ([message["text"] for message in state["open"]["messages"]], state["open"]["older"]) == (
        ["new"],
        1,
    )
    assert state["chats"][0]["threads"][0]["unread"] == 2


def test_a_document_is_only_ever_a_download(sim):
    message = sim.owner.send_document('a"\r\n.html', b"<h1>hello</h1>")

    reply = fetch(f"{sim.page_url}file/{message.attachment.file_id}")

    assert reply.headers["Content-Type"] == "application/octet-stream"
    assert reply.headers["Content-Disposition"] == "attachment; filename*=UTF-8''a%22%0D%0A.html"


def test_a_deleted_message_is_not_unread(sim, api, chat):
    api.send("seen")
    fetch(f"{sim.page_url}state?reading=1")
    preview = api.send("Working")
    api.send("The answer")
    api("deleteMessage", chat_id=chat, message_id=preview["message_id"])

    assert fetch(sim.page_url + "state").json["chats"][0]["threads"][0]["unread"] == 1


def test_a_deleted_topic_gives_way_to_general_and_not_to_another_topic(sim, chat):
    sim.owner.create_topic("api")
    sim.owner.delete_topic(web := sim.owner.create_topic("web"))

    assert fetch(f"{sim.page_url}state?chat={chat}&thread={web.thread_id}").json["open"]["thread"] is None


def test_nothing_is_sent_under_a_live_draft_but_other_topics_are_free(sim, api, chat):
    busy, free = (sim.owner.create_topic(name).thread_id for name in ("api", "web"))
    api("sendMessageDraft", chat_id=chat, message_thread_id=busy, draft_id=1, text="Looking")

    assert "no Send button" in act(sim, "say", chat=chat, thread=busy, text="hi").json["error"]
    assert fetch(f"{sim.page_url}upload?chat={chat}&thread={busy}&name=a.txt", "data").status == 400
    assert act(sim, "say", chat=chat, thread=free, text="hi").status == 200
    assert sim.messages(chat, busy) == []
    api.send("Done", message_thread_id=busy)
    assert act(sim, "say", chat=chat, thread=busy, text="hi").status == 200


def test_a_selective_force_reply_in_a_group_is_only_for_the_user_that_it_replies_to(sim, api):
    group = sim.add_group("Team")
    mine, hers = sim.owner.say("one", group), sim.add_user("Ada").say("two", group)

    def forced_after_a_reply_to(message):
        markup = {"force_reply": True, "selective": True, "input_field_placeholder": "The title"}
        reply = {"message_id": message.message_id}
        api("sendMessage", chat_id=group, text="Which?", reply_markup=markup, reply_parameters=reply)
        return fetch(f"{sim.page_url}state?chat={group}").json["open"]["forced"]

    assert forced_after_a_reply_to(hers) is None
    assert forced_after_a_reply_to(mine)["hint"] == "The title"


@pytest.mark.parametrize(
    ("text", "is_forced"), [("@Me_myself, which?", True), ("@me_myself2, which?", False)]
)
def test_a_selective_force_reply_is_also_for_a_user_that_it_mentions(sim, api, text, is_forced):
    group = sim.add_group("Team")
    sim.owner.set_username("me_myself")
    api("sendMessage", chat_id=group, text=text, reply_markup={"force_reply": True, "selective": True})

    assert bool(fetch(f"{sim.page_url}state?chat={group}").json["open"]["forced"]) is is_forced
