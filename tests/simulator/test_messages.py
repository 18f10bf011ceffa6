"""Sending, editing and deleting: Telegram's rewriting of text, its limits and its exact refusals."""

import pytest

from tests.simulator.client import keyboard
from topicbus_simulator import limits


def entity(kind, offset, length, **extra):
    return {"type": kind, "offset": offset, "length": length, **extra}


def link(url):
    return {"entities": [entity("text_link", 0, 1, url=url)]}


def callback(data):
    return {"reply_markup": {"inline_keyboard": [[{"text": "Go", "callback_data": data}]]}}


REFUSALS = [
    ({"text": ""}, "message text is empty"),
    ({"text": " \n\t"}, "text must be non-empty"),
    ({"text": "x" * 4097}, "message is too long"),
    ({"text": "é" * 16_385}, "text is too long"),
    ({"text": "\ud83d"}, "strings must be encoded in UTF-8"),
    ({"chat_id": 1}, "chat not found"),
    ({"parse_mode": "HTML"}, "the simulator does not support parse_mode; send entities instead"),
    (
        {"text": "😀x", "entities": [entity("bold", 1, 2)]},
        "entity begins in a middle of a UTF-16 symbol at byte offset 4",
    ),
    (
        {"text": "😀x", "entities": [entity("bold", 2, 2)]},
        "entity beginning at UTF-16 offset 2 ends after the end of the text at UTF-16 offset 4",
    ),
    ({"entities": [entity("blink", 0, 1)]}, "can't parse MessageEntity: Unsupported type specified"),
    (link("src/a.py"), "entity URL 'src/a.py' is invalid: Wrong HTTP URL"),
    (link("http://localhost:80"), "entity URL 'http://localhost:80' is invalid: Wrong HTTP URL"),
    (link("file:///a"), "entity URL 'file:///a' is invalid: Unsupported URL protocol"),
    (link("/a"), "entity URL '/a' is invalid: URL host is empty"),
    (link("#a"), "entity URL '#a' is invalid: URL host is empty"),
    (link("https://a.invalid/" + "x" * 9500), "ENTITIES_TOO_LONG"),
    (callback("é" * 33), "BUTTON_DATA_INVALID"),
    (callback(""), "BUTTON_DATA_INVALID"),
    ({"reply_parameters": {"message_id": 9}}, "message to be replied not found"),
]


@pytest.mark.parametrize(("params", "reason"), REFUSALS, ids=[reason for _, reason in REFUSALS])
def test_a_refused_send_posts_nothing(sim, api, chat, params, reason):
    assert api.refusal("sendMessage", **{"chat_id": chat, "text": "x", **params}) == reason
    assert sim.messages(chat) == []


@pytest.mark.parametrize("junk", [None, 7, "{", [[]], [{}], {"inline_keyboard": [[7]]}, {"message_id": []}])
def test_nonsense_in_a_nested_parameter_never_breaks_the_server(api, chat, junk):
    base = {"chat_id": chat, "text": "x", "message_id": api.send()["message_id"]}
    for method, name in [
        ("sendMessage", "entities"),
        ("sendMessage", "reply_markup"),
        ("sendMessage", "reply_parameters"),
        ("setMessageReaction", "reaction"),
        ("setMyCommands", "commands"),
        ("getMyCommands", "scope"),
        ("deleteMessages", "message_ids"),
    ]:
        assert api.begin(method, **base, **{name: junk}).reply().status in (200, 400)


def test_the_length_limit_counts_code_points(api):
    assert api.send("😀" * 4096 + "\n")["text"] == "😀" * 4096


def test_text_is_rewritten_and_entities_follow_it(api):
    sent = api.send(" \n😀\r\n\tif\x01x \n", entities=[entity("pre", 6, 7, language="py")])

    assert sent["text"] == "😀\n if x"
    assert sent["entities"] == [entity("pre", 3, 5, language="py")]


@pytest.mark.parametrize(
    ("given", "kept"),
    [
        ([("bold", 0, 6), ("code", 2, 2)], [("bold", 0, 2), ("code", 2, 2), ("bold", 4, 2)]),
        ([("pre", 0, 6), ("italic", 1, 2)], [("pre", 0, 6)]),
        ([("bold", 0, 4), ("italic", 2, 4)], [("bold", 0, 4), ("italic", 2, 2), ("italic", 4, 2)]),
        ([("blockquote", 0, 6), ("blockquote", 1, 2)], [("blockquote", 0, 6)]),
        ([("code", 0, 6), ("blockquote", 0, 6)], [("blockquote", 0, 6), ("code", 0, 6)]),
        ([("url", 0, 6), ("code", 1, 2), ("bold", 3, 0)], [("url", 0, 6)]),
    ],
)
def test_overlaps_are_repaired_silently(api, given, kept):
    sent = api.send("abcdef", entities=[entity(*each) for each in given])

    assert sent["entities"] == [entity(*each) for each in kept]


def test_entities_past_100_are_dropped_and_a_file_name_passes_as_a_host(api):
    assert len(api.send("x" * 101, entities=[entity("code", at, 1) for at in range(101)])["entities"]) == 100
    assert api.send(**link("README.md"))["entities"][0]["url"] == "http://README.md"


def test_commands_in_a_users_text_are_marked(sim):
    said = sim.owner.say("😀 /go-on /a/b x/y /stop@some_bot")

    assert said.entities == [entity("bot_command", 3, 3), entity("bot_command", 19, 14)]


def test_an_edit_must_change_something_and_drops_a_keyboard_left_out(sim, api, chat):
    target = {"chat_id": chat, "message_id": api.send("a", reply_markup=keyboard("Go"))["message_id"]}

    same = api.refusal("editMessageText", **target, text="a ", reply_markup=keyboard("Go"))
    assert same.startswith("message is not modified: specified new message content")
    assert api.refusal("editMessageText", **target, text="x" * 4097) == "MESSAGE_TOO_LONG"
    api("editMessageText", **target, text="a")
    assert [(message.buttons, message.edited) for message in sim.messages(chat)] == [([], True)]


def test_what_cannot_be_edited(sim, api, chat):
    file_id = sim.owner.send_document("a.txt", b"a").attachment.file_id
    for message_id, reason in [
        (99, "message to edit not found"),
        (sim.owner.say("theirs").message_id, "message can't be edited"),
        (api.send(reply_markup={"force_reply": True})["message_id"], "message can't be edited"),
        (
            api("sendDocument", chat_id=chat, document=file_id)["message_id"],
            "there is no text in the message to edit",
        ),
    ]:
        assert api.refusal("editMessageText", chat_id=chat, message_id=message_id, text="x") == reason


def test_a_users_edit_arrives_only_if_it_changes_the_text(sim, api):
    message = sim.owner.say("a")
    sim.owner.edit(message, "a")
    sim.owner.edit(message, "b")

    _, update = api.drain()

    assert (update["edited_message"]["message_id"], update["edited_message"]["text"]) == (
        message.message_id,
        "b",
    )


def test_deleting_skips_missing_ids_but_one_old_message_fails_all(sim, api, chat, clock):
    old = api.send("old")["message_id"]
    clock.advance(48 * 3600 + 1)
    new = api.send("new")["message_id"]

    assert api.refusal("deleteMessage", chat_id=chat, message_id=99) == "message to delete not found"
    assert api.refusal("deleteMessages", chat_id=chat, message_ids=[new, old]) == (
        "message can't be deleted for everyone"
    )
    assert len(sim.messages(chat)) == 2
    api("deleteMessages", chat_id=chat, message_ids=[new, 99])
    assert [message.text for message in sim.messages(chat)] == ["old"]


def test_a_stale_button_still_sends_its_data_and_a_late_answer_fails(sim, api, chat, clock):
    api.send(reply_markup=keyboard("Go"))
    [stale] = sim.messages(chat)
    api("deleteMessage", chat_id=chat, message_id=stale.message_id)
    answered, late = sim.owner.tap(stale, "Go"), sim.owner.tap(stale, "Go")

    query = api.drain()[0]["callback_query"]
    assert (query["data"], query["message"]["date"], answered.answer) == ("go", 0, None)
    api("answerCallbackQuery", callback_query_id=query["id"])
    clock.advance(31)
    assert api.refusal("answerCallbackQuery", callback_query_id=late.id).startswith("query is too old")
    assert (answered.answer, late.answer) == ("", None)


@pytest.mark.parametrize(
    ("emoji", "status"), [("👀", 200), ("👨\u200d💻", 200), ("❤\ufe0f", 400), ("✅", 400)]
)
def test_only_listed_reactions_are_allowed(sim, api, chat, emoji, status):
    target = {"chat_id": chat, "message_id": sim.owner.say("a").message_id}

    reply = api.begin("setMessageReaction", **target, reaction=[{"type": "emoji", "emoji": emoji}]).reply()

    assert reply.status == status
    assert sim.messages(chat)[0].reactions == ([emoji] if status == 200 else [])


def test_a_draft_is_private_and_ends_with_a_message_or_in_30_seconds(sim, api, chat, clock):
    for end in (api.send, lambda: clock.advance(30)):
        api("sendMessageDraft", chat_id=chat, draft_id=1, text="so far")
        assert sim.draft(chat) == "so far"
        end()
        assert sim.draft(chat) is None
    assert api.refusal("sendMessageDraft", chat_id=sim.add_group("G"), draft_id=1) == "TEXTDRAFT_PEER_INVALID"


def test_who_the_bot_may_not_write_to(sim, api, chat):
    stranger, group = sim.add_user("Stranger"), sim.add_group("Team")
    sim.owner.block_bot()
    sim.set_bot_status(group, "kicked")

    for chat_id, reason in [
        (chat, "bot was blocked by the user"),
        (stranger.id, "bot can't initiate conversation with a user"),
        (group, "bot was kicked from the supergroup chat"),
    ]:
        assert api.error("sendMessage", chat_id=chat_id, text="x") == (403, f"Forbidden: {reason}")
    sim.owner.unblock_bot()
    stranger.say("hi")
    api.send()
    api.send(chat_id=stranger.id)


def test_other_refusals(sim, api, chat):
    big = sim.owner.send_document("big", bytes(limits.DOWNLOAD_BYTES + 1)).attachment.file_id

    assert api.refusal("getFile", file_id=big) == "file is too big"
    assert api.refusal("getFile", file_id="nonsense") == "invalid file_id"
    assert (
        api.refusal("sendDocument", chat_id=chat, document=big, caption="x" * 1025)
        == "message caption is too long"
    )
    assert (
        api.refusal("sendChatAction", chat_id=chat, action="dancing") == "wrong parameter action in request"
    )
    assert (
        api.refusal("setMyCommands", commands=[{"command": "a-b", "description": "x"}])
        == "BOT_COMMAND_INVALID"
    )
