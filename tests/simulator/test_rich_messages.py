"""Messages that are more than text: rich ones both ways, forwards and stickers."""

import pytest

from tests.simulator.client import keyboard

HELLO = {"markdown": "# Hello\n\n**you**"}


def test_a_rich_message_replies_in_a_thread_and_keeps_its_source(sim, api, chat):
    thread_id = sim.owner.create_topic("a").thread_id
    prompt = sim.owner.say("hi", thread_id=thread_id)
    there = {"chat_id": chat, "message_thread_id": thread_id}
    api("sendMessageDraft", **there, draft_id=1, text="so far")

    options = {"reply_parameters": {"message_id": prompt.message_id}, "reply_markup": keyboard("Ok")}
    sent = api("sendRichMessage", **there, **options, rich_message=HELLO)

    assert "text" not in sent
    assert sent["rich_message"]["blocks"]
    answer = sim.messages(chat, thread_id)[-1]
    assert (answer.rich, prompt.rich, answer.text) == (True, False, HELLO["markdown"])
    assert (answer.reply_to, answer.buttons) == (prompt.message_id, ["Ok"])
    assert sim.draft(chat, thread_id) is None
    assert api("editMessageText", chat_id=chat, message_id=answer.message_id, text="plain")["text"] == "plain"


def test_a_rich_message_needs_its_thread_and_its_target(api, chat):
    def refusal(**params):
        return api.refusal("sendRichMessage", chat_id=chat, rich_message=HELLO, **params)

    assert refusal(message_thread_id=9) == "message thread not found"
    assert refusal(reply_parameters={"message_id": 9}) == "message to be replied not found"


@pytest.mark.parametrize(
    ("build", "limit", "error"),
    [
        (lambda n: "x" * n, 32_768, "TEXT_TOO_LONG"),
        (lambda n: "x\n\n" * n, 500, "BLOCKS_TOO_MANY"),
        (lambda n: "- x\n" * (n - 1), 500, "BLOCKS_TOO_MANY"),
        (lambda n: "|a|\n|-|\n" + "|x|\n" * (n - 2), 500, "BLOCKS_TOO_MANY"),
        (lambda n: "> " * n + "x", 16, "DEPTH_INVALID"),
        (lambda n: "- " * n + "x", 16, "DEPTH_INVALID"),
        (lambda n: "![](https://example.invalid/a.png)" * n, 50, "MEDIA_TOO_MANY"),
        (lambda n: "|a" * n + "|\n" + "|-" * n + "|", 20, "TABLE_COLS_TOO_MANY"),
    ],
)
def test_limits(api, chat, build, limit, error):
    api("sendRichMessage", chat_id=chat, rich_message={"markdown": build(limit)})

    refusal = api.refusal("sendRichMessage", chat_id=chat, rich_message={"markdown": build(limit + 1)})

    assert refusal == f"RICH_MESSAGE_{error}"


def test_long_non_latin_text_is_cut_silently(sim, api, chat):
    api("sendRichMessage", chat_id=chat, rich_message={"markdown": "語" * 20_000})

    assert sim.messages(chat)[0].text == "語" * 11_666


@pytest.mark.parametrize(
    "content",
    [None, "{", [], {}, {"html": "x"}, HELLO | {"html": "x"}, *({"markdown": x} for x in (1, " ", "\ud800"))],
)
def test_bad_content_is_refused(sim, api, chat, content):
    assert api.refusal("sendRichMessage", chat_id=chat, rich_message=content)
    assert sim.messages(chat) == []


def test_a_user_forwards_and_sends_blocks_and_stickers(sim, api):
    user, group = sim.owner, sim.add_group("Team")
    place = group, user.create_topic("a", group).thread_id
    paragraph = {"type": "paragraph", "text": ["/a ", {"type": "bold", "text": "b"}]}
    blocks = [paragraph, {"type": "blockquote", "blocks": [paragraph]}]

    sent = [user.forward("look", "Bo", *place), user.send_rich(blocks, *place), user.send_sticker(*place)]

    forward, rich, sticker = (update["message"] for update in api.drain()[1:])
    assert (forward["text"], forward["from"]["id"]) == ("look", user.id)
    assert forward["forward_origin"]["sender_user"]["first_name"] == "Bo"
    assert rich["rich_message"] == {"blocks": blocks}
    assert sticker["sticker"]["emoji"]
    assert not {"text", "entities"} & (rich.keys() | sticker.keys())
    assert sim.messages(*place) == sent
    assert [(each.text, each.rich) for each in sent] == [("look", False), ("/a b\n/a b", True), ("", False)]
    for message in sent:
        with pytest.raises(ValueError, match="cannot be edited"):
            user.edit(message, "x")
