"""aiogram as an independent client: it builds the requests, and validates every reply against its schema."""

import asyncio

import pytest

pytestmark = [
    pytest.mark.timeout(400),  # On a busy machine, its import alone can take minutes.
    pytest.mark.long(together=True),  # So that only one worker imports it.
]


@pytest.fixture(scope="module")
def aiogram():
    import aiogram  # Takes seconds, so not while tests are being collected.

    return aiogram


@pytest.fixture
def drive(aiogram, sim):
    from aiogram.client.session.aiohttp import AiohttpSession
    from aiogram.client.telegram import TelegramAPIServer

    def drive(scenario):
        async def main():
            session = AiohttpSession(api=TelegramAPIServer.from_base(sim.api_url))
            async with aiogram.Bot(sim.token, session) as bot:
                await scenario(bot)

        asyncio.run(main())

    return drive


def test_a_conversation_in_a_topic(aiogram, drive, sim, chat):
    types = aiogram.types

    async def scenario(bot):
        topic = await bot.create_forum_topic(chat, "api")
        prompt = sim.owner.say("/run 😀 tests", thread_id=topic.message_thread_id)
        created, asked = await bot.get_updates(timeout=50)
        assert created.message.forum_topic_created.name == "api"
        assert asked.message.entities[0].extract_from(asked.message.text) == "/run"

        allow = types.InlineKeyboardButton(text="Allow", callback_data="yes", style="success")
        await asked.message.react([types.ReactionTypeEmoji(emoji="👀")])
        question = await asked.message.reply(
            "😀 May I?",
            entities=[types.MessageEntity(type="bold", offset=3, length=3)],
            reply_markup=types.InlineKeyboardMarkup(inline_keyboard=[[allow]]),
        )
        assert question.entities[0].extract_from(question.text) == "May"

        shown = sim.messages(chat, topic.message_thread_id)[-1]
        assert (shown.from_bot, shown.reply_to, shown.buttons) == (True, prompt.message_id, ["Allow"])
        tap = sim.owner.tap(shown, "Allow")
        [pressed] = await bot.get_updates(offset=asked.update_id + 1, timeout=50)
        await pressed.callback_query.answer("Allowed")
        await pressed.callback_query.message.edit_reply_markup()
        await question.edit_text("Done")
        await question.pin()

        assert tap.answer == "Allowed"
        assert (await bot.get_chat(chat)).pinned_message.text == "Done"

    drive(scenario)


def test_files_in_both_directions(aiogram, drive, sim, chat):
    async def scenario(bot):
        sim.owner.send_document("notes.txt", b"notes", caption="read this")
        sim.owner.send_photo(b"pixels", media_group_id="album")
        sim.owner.send_voice(b"sound")
        document, photo, voice = (update.message for update in await bot.get_updates())
        assert (document.caption, document.document.mime_type) == ("read this", "text/plain")
        assert photo.media_group_id == "album"
        for file, data in [
            (document.document, b"notes"),
            (photo.photo[-1], b"pixels"),
            (voice.voice, b"sound"),
        ]:
            assert (await bot.download(file)).read() == data
        assert (await bot.download(photo.photo[0])).read() != b"pixels"

        upload = aiogram.types.BufferedInputFile(b"\x00\xff" * 400_000, "naïve plan.bin")
        assert (await bot.send_document(chat, upload)).document.file_name == "naïve plan.bin"
        await bot.send_photo(chat, upload, caption="a photo")
        assert [sim.file_data(message) for message in sim.messages(chat)[-2:]] == [upload.data] * 2

    drive(scenario)


def test_the_bot_its_chats_and_its_rights(aiogram, drive, sim):
    async def scenario(bot):
        group = sim.add_group("Team")
        assert (await bot.get_me()).has_topics_enabled
        assert (await bot.get_webhook_info()).url == ""
        assert (await bot.get_chat(group)).is_forum
        assert (await bot.get_chat_member(group, sim.bot_id)).can_manage_topics
        assert (await bot.get_chat_member(group, sim.owner.id)).status == "creator"
        await bot.set_my_commands([aiogram.types.BotCommand(command="stop", description="Stop the turn")])
        assert [command.command for command in await bot.get_my_commands()] == ["stop"]

    drive(scenario)


def test_every_kind_of_update_parses(drive, sim):
    async def scenario(bot):
        kinds = ["message", "edited_message", "message_reaction", "my_chat_member"]
        await bot.get_updates(offset=1, allowed_updates=kinds)
        user, group = sim.owner, sim.add_group("Team")
        topic = user.rename_topic(user.create_topic("a", group), "b")
        user.reopen_topic(user.close_topic(topic))
        message = user.say("in General", group)
        user.say("across topics", group, topic.thread_id, message, quote="General")
        user.react(user.edit(message, "edited"), "👍")
        user.block_bot()
        sim.set_bot_status(group, "restricted")

        updates = await bot.get_updates()

        assert [update.event_type for update in updates] == ["message"] * 5 + kinds + ["my_chat_member"]
        assert updates[2].message.content_type == "forum_topic_closed"

    drive(scenario)


def test_rich_messages_forwards_stickers_and_stops_parse(aiogram, drive, sim, chat):
    async def scenario(bot):
        sent = await bot.send_rich_message(chat, aiogram.types.InputRichMessage(markdown="# Hi"))
        await bot.send_message_draft(chat, 7, text="so far", can_stop=True)
        sim.owner.stop_draft()
        sim.owner.forward("look")
        sim.owner.send_rich([{"type": "paragraph", "text": "hi"}])
        sim.owner.send_sticker()

        stop, forward, rich, sticker = await bot.get_updates()

        assert sent.content_type == rich.message.content_type == "rich_message"
        assert stop.stopped_message_generation.draft_id == 7
        assert forward.message.forward_origin.sender_user.first_name == "Ada"
        assert sticker.message.content_type == "sticker"

    drive(scenario)


def test_errors_become_the_right_exceptions(aiogram, drive, sim, chat):
    errors = aiogram.exceptions

    async def scenario(bot):
        for cause, error in [
            (lambda: sim.fail("429", retry_after=7), errors.TelegramRetryAfter),
            (lambda: sim.fail("502"), errors.TelegramServerError),
            (lambda: sim.fail("lost_reply"), errors.TelegramNetworkError),
            (sim.owner.block_bot, errors.TelegramForbiddenError),
            (sim.revoke_token, errors.TelegramUnauthorizedError),
        ]:
            cause()
            with pytest.raises(error):
                await bot.send_message(chat, "x")

    drive(scenario)
