"""What the user replied to reaches the agent, whatever it is."""

import pytest
from msgspec.structs import replace

from tests.leader.prompts.simulated_chat import entity
from topicbus_leader.store import bot_state


def last_prompt(chat):
    prompt = chat.prompts()[-1]
    return prompt.text, [(file.name, file.role) for file in prompt.files]


def test_all_of_the_bot_s_answer_is_quoted_with_its_formatting(group):
    text = "x" * 3000 + "\nrun make"
    group.say("why?", reply_to=group.bot_says(text, entities=[entity("code", text, "make")]))

    assert group.heard() == [f"> {'x' * 3000}\n> run `make`\n\nwhy?"]


def test_a_marked_part_keeps_its_formatting(chat):
    chat.say("this", reply_to=chat.say("😀 drop a b c", ("strikethrough", "b c")), quote="a b")
    assert chat.heard()[-1] == "> a ~~b~~\n\nthis"


@pytest.mark.parametrize("has_topics", [True, False])
def test_a_file_comes_again_with_a_reply_to_it(chat, has_topics):
    bot_state.set_has_topics(chat.rig.tx, has_topics)
    chat.say("and now?", reply_to=chat.owner.send_document("a.log", b"x", "look", **chat.there))

    caption = "\n> look" * has_topics
    assert last_prompt(chat) == (f"> [The file a.log]{caption}\n\nand now?", [("a.log", "document")])


def test_a_photo_and_a_voice_note_come_with_a_reply(chat):
    photo = chat.owner.send_photo(b"x", **chat.there)
    chat.say("this", reply_to=photo)
    name = f"photo-{photo.message_id}.jpg"
    assert last_prompt(chat) == (f"> [The photo {name}]\n\nthis", [(name, "photo")])

    chat.say("that", reply_to=chat.owner.send_voice(**chat.there))
    assert last_prompt(chat) == ("> [The voice note voice.ogg]\n\nthat", [("voice.ogg", "quoted_voice")])


def test_the_bot_s_own_document_comes_with_a_reply(chat):
    file_id = chat.owner.send_document("answer.md", b"x", **chat.there).attachment.file_id
    sent = chat.bot("sendDocument", chat_id=chat.id, message_thread_id=chat.api.thread_id, document=file_id)
    chat.say("shorter", reply_to=sent["message_id"])

    assert last_prompt(chat) == ("> [The file answer.md]\n\nshorter", [("answer.md", "document")])


def test_a_replied_file_that_is_too_large_is_named_and_the_prompt_runs(chat):
    chat.settings = replace(chat.settings, max_download_mb=1)
    chat.say("and?", reply_to=chat.owner.send_document("big.bin", bytes(2**20 + 1), **chat.there))

    text, files = last_prompt(chat)
    assert text.startswith("> [The file big.bin]\n\nand?\n\n[big.bin is over the 1 MB") and files == []


def test_an_album_quotes_once(chat):
    first = chat.owner.send_document("a", b"x", **chat.there)
    for name in "bc":
        chat.owner.send_document(name, b"x", reply_to=first, media_group_id="g")

    text, files = last_prompt(chat)
    assert text == "> [The file a]" and [name for name, _ in files] == ["b", "a", "c"]


def test_a_reply_to_a_rich_message_or_a_forward_quotes_it(chat):
    rich = chat.owner.send_rich([{"type": "paragraph", "text": {"type": "bold", "text": "a"}}], **chat.there)
    forward = chat.owner.forward("b", **chat.there)
    chat.prompts()
    chat.say("one", reply_to=rich)
    chat.say("two", reply_to=forward)

    assert chat.heard() == ["> **a**\n\none", "In reply to Ada:\n> b\n\ntwo"]


def test_a_reply_to_another_topic_brings_its_author_text_and_file(group):
    elsewhere = group.add_member("Mira").send_document("a.log", b"x", "it broke", chat_id=group.id)
    group.say("fix this", reply_to=elsewhere.message_id)

    assert last_prompt(group) == (
        "In reply to Mira:\n> [The file a.log]\n> it broke\n\nfix this",
        [("a.log", "document")],
    )


@pytest.mark.parametrize(
    ("content", "quote"),
    [
        ({"sticker": {"emoji": "👍"}}, "[A sticker: 👍]"),
        ({"location": {"latitude": 0, "longitude": 2.5}}, "[A place: 0, 2.5]"),
        (
            {"poll": {"question": "Ship?", "options": [{"text": "yes"}, {"text": "no"}]}},
            "[A poll: Ship?, yes, no]",
        ),
        ({"game": {}}, "[A message that the bot cannot read]"),
    ],
)
def test_a_replied_message_without_text_is_described(rig, content, quote):
    api = rig.workspace("api").connect()
    rig.say("this", api.thread_id, reply_to_message={"message_id": 1, **content})

    assert api.run_all() == [f"> {quote}\n\nthis"]


@pytest.mark.parametrize(
    ("text", "prompt"),
    [("/code-review now", "/code-review now\n\n> a diff"), ("/steer no", "> a diff\n\nno")],
)
def test_a_command_brings_what_it_replies_to(chat, text, prompt):
    chat.say(text, reply_to=chat.bot_says("a diff"))
    assert chat.heard() == [prompt]
