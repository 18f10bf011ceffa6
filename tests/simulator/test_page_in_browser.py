"""The chat page in headless Chromium."""

import pytest

from tests.simulator.client import keyboard, wait_for

pytestmark = pytest.mark.external


PHONE = {"viewport": {"width": 390, "height": 844}, "has_touch": True, "is_mobile": True}


@pytest.fixture
def page(browser, sim):
    yield from open_page(browser, sim)


@pytest.fixture
def phone(browser, sim):
    yield from open_page(browser, sim, **PHONE)


def open_page(browser, sim, **device):
    page, problems = browser.new_page(**device), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: is_problem(line) and problems.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(sim.page_url) or problems.append(sent.url))
    page.goto(sim.page_url)
    yield page
    page.close()
    assert problems == []


def is_problem(line):
    return line.type == "error" and "400 (Bad Request)" not in line.text  # The user is shown a refusal.


def named(page, name):
    return page.get_by_role("button", name=name, exact=True)


def switch_to(phone, topic):
    named(phone, "Back").tap()
    named(phone, topic).tap()


def say(page, text):
    page.get_by_label("Message").fill(text)
    page.get_by_label("Message").press("Enter")


def test_a_conversation(page, expect, sim, api, chat):
    expect(page.get_by_text("This is a simulator")).to_be_visible()
    first, second = sim.owner.create_topic("A api"), sim.owner.create_topic("B web")
    there = {"chat_id": chat, "message_thread_id": first.thread_id}
    expect(page.get_by_role("heading", name="A api")).to_be_visible()

    say(page, "run the tests")
    expect(page.locator(".message")).to_contain_text(["run the tests"])
    [prompt] = sim.messages(chat, first.thread_id)
    api("sendChatAction", **there, action="typing")
    expect(page.locator("#subtitle")).to_have_text("typing…")
    api("sendMessageDraft", **there, draft_id=1, text="Looking")
    expect(page.locator(".draft")).to_have_text("Looking")

    api(
        "setMessageReaction",
        **there,
        message_id=prompt.message_id,
        reaction=[{"type": "emoji", "emoji": "👀"}],
    )
    reply = {"message_id": prompt.message_id}
    question = api.send("May I?", **there, reply_parameters=reply, reply_markup=keyboard("Allow", "Deny"))
    expect(page.locator(".message .reply")).to_contain_text("run the tests")
    expect(page.locator(".reaction")).to_have_text("👀")
    expect(page.locator(".draft")).to_have_count(0)

    api.drain()
    page.get_by_role("button", name="Allow").click()
    wait_for(sim.pending_updates)
    api("answerCallbackQuery", callback_query_id=api.drain()[0]["callback_query"]["id"], text="Allowed")
    expect(page.get_by_role("status")).to_have_text("Allowed")
    api("editMessageText", **there, message_id=question["message_id"], text="Done")
    expect(page.locator(".message .text")).to_have_text(["run the tests", "Done"])
    expect(page.get_by_role("button", name="Allow")).to_have_count(0)

    api.send("elsewhere", message_thread_id=second.thread_id)
    topic = page.get_by_role("button", name="B web")
    expect(topic.locator(".unread")).to_have_text("1")
    topic.click()
    expect(page.locator(".message .text")).to_have_text(["elsewhere"])
    expect(topic.locator(".unread")).to_have_count(0)


def test_entities_become_elements_and_text_never_does(page, expect, sim, api):
    markup = "<b id=leak>x</b>"
    thread_id = sim.owner.create_topic(markup).thread_id
    entities = [
        {"type": "bold", "offset": 3, "length": 9},
        {"type": "text_link", "offset": 8, "length": 4, "url": "https://example.invalid/"},
        {"type": "text_link", "offset": 13, "length": 3, "url": "tg://settings"},
        {"type": "url", "offset": 17, "length": 14},
        {"type": "pre", "offset": 32, "length": len(markup), "language": markup},
    ]
    text = f"😀 bold link app javascript://x\n{markup}"
    api.send(text, message_thread_id=thread_id, entities=entities, reply_markup=keyboard(markup))

    message = page.locator(".message")
    expect(message.locator("strong")).to_have_text("bold link")
    expect(message.locator("a")).to_have_text(["link"])
    expect(message.locator("pre, .language, .key")).to_have_text([markup] * 3)
    expect(page.locator("#leak")).to_have_count(0)


def test_a_draft_can_be_stopped(page, expect, sim, api, chat):
    stop = page.get_by_role("button", name="Stop", exact=True)
    api("sendMessageDraft", chat_id=chat, draft_id=7, text="Looking")
    expect(page.locator(".draft")).to_have_text("Looking")
    expect(stop).to_have_count(0)

    api("sendMessageDraft", chat_id=chat, draft_id=7, text="Looking", can_stop=True)
    stop.click()
    expect(page.locator(".draft, .stop")).to_have_count(0)
    assert api.drain()[0]["stopped_message_generation"]["draft_id"] == 7


def test_rich_messages_forwards_and_stickers_are_shown_as_text(page, expect, sim, api, chat):
    markup = "**a** <b id=leak>x</b>"
    api("sendRichMessage", chat_id=chat, rich_message={"markdown": markup})
    sim.owner.send_rich([{"type": "paragraph", "text": markup}])
    sim.owner.forward("look", markup)
    sim.owner.send_sticker()

    expect(page.locator(".message .text")).to_have_text([markup, markup, "look", "👍"])
    expect(page.locator(".message .sender")).to_have_text(f"Forwarded from {markup}")
    expect(page.locator("#leak, .message [title=Edit]")).to_have_count(0)


def test_replying_editing_and_attaching(page, expect, sim, api, chat):
    api.send("question")
    page.locator(".message").hover()
    page.get_by_role("button", name="Reply").click()
    say(page, "answr")
    page.locator(".message.outgoing").hover()
    page.get_by_role("button", name="Edit").click()
    say(page, "answer")
    expect(page.locator(".message.outgoing .text")).to_have_text("answer")
    page.locator("#file").set_input_files(
        {"name": "a.png", "mimeType": "image/png", "buffer": page.screenshot()}
    )
    expect(page.get_by_alt_text("Photo")).to_have_js_property("naturalWidth", page.viewport_size["width"])

    question, answer, photo = sim.messages(chat)
    assert (answer.reply_to, answer.edited, photo.attachment.kind) == (question.message_id, True, "photo")


def test_a_phone_shows_one_pane_at_a_time(page, expect, sim, api):
    page.set_viewport_size({"width": 360, "height": 700})
    api.send("x" * 500, message_thread_id=sim.owner.create_topic("A api").thread_id)
    expect(page.locator(".message")).to_be_visible()
    assert page.locator(".message").bounding_box()["width"] < 360

    page.get_by_role("button", name="Back").click()
    expect(page.get_by_label("Message")).to_be_hidden()
    page.get_by_role("button", name="General").click()
    expect(page.get_by_role("heading", name="General")).to_be_visible()


def test_a_live_draft_takes_the_send_button_away_and_keeps_what_is_typed(page, expect, sim, api, chat):
    expect(named(page, "Send")).to_be_visible()
    api("sendMessageDraft", chat_id=chat, draft_id=7, text="Looking")
    expect(named(page, "Send")).to_have_count(0)

    say(page, "one more thing")
    expect(page.get_by_role("status")).to_contain_text("no Send button")
    expect(page.get_by_label("Message")).to_have_value("one more thing")

    api.send("Done")
    named(page, "Send").click()
    expect(page.locator(".message .text")).to_have_text(["Done", "one more thing"])


def test_a_half_typed_prompt_stays_with_its_topic_also_across_a_reload(phone, expect, sim, api, chat):
    first, second = (sim.owner.create_topic(name).thread_id for name in ("api", "web"))
    question = api.send("Which branch?", message_thread_id=first)
    box = phone.get_by_label("Message")
    phone.locator(".message .text").tap()
    named(phone, "Reply").tap()
    box.fill("for api")

    switch_to(phone, "web")
    expect(phone.get_by_role("heading", name="web")).to_be_visible()
    expect(box).to_have_value("")
    box.fill("for web")
    phone.reload()
    expect(phone.get_by_role("heading", name="web")).to_be_visible()
    expect(box).to_have_value("for web")

    switch_to(phone, "api")
    expect(box).to_have_value("for api")
    named(phone, "Send").tap()
    expect(phone.locator(".message.outgoing .text")).to_have_text("for api")
    assert sim.messages(chat, first)[-1].reply_to == question["message_id"]
    assert sim.messages(chat, second) == []

    phone.go_back()
    expect(named(phone, "web")).to_be_visible()


def test_deleting_the_open_topic_opens_no_other(phone, expect, sim):
    sim.owner.create_topic("api")
    web = sim.owner.create_topic("web")
    expect(phone.get_by_role("heading", name="api")).to_be_visible()
    switch_to(phone, "web")
    phone.get_by_label("Message").fill("drop the tables")

    sim.owner.delete_topic(web)
    expect(phone.get_by_role("status")).to_have_text("That topic was deleted")
    expect(named(phone, "api")).to_be_visible()
    phone.set_viewport_size({"width": 1100, "height": 800})
    expect(phone.get_by_role("heading", name="General")).to_be_visible()
    expect(phone.get_by_label("Message")).to_have_value("")


def test_an_edit_gives_back_the_text_that_it_pushed_aside(page, expect, sim):
    say(page, "tpyo")
    page.get_by_label("Message").fill("half a thought")
    page.locator(".message").hover()
    named(page, "Edit").click()
    say(page, "typo")

    expect(page.locator(".message .text")).to_have_text("typo")
    expect(page.get_by_label("Message")).to_have_value("half a thought")


@pytest.mark.parametrize("command", ["echo " * 40 + "; rm -r build", "x" * 200], ids=["words", "one word"])
def test_a_long_command_shows_whole_on_a_phone(phone, api, command):
    api.send(command, entities=[{"type": "pre", "offset": 0, "length": len(command)}])

    code, frame = (phone.locator(part).bounding_box() for part in ("pre code", ".code-block"))

    assert code["x"] + code["width"] <= frame["x"] + frame["width"] <= 390


def test_a_message_can_get_a_thumbs_down_on_a_phone(phone, expect, sim, chat):
    sim.owner.say("never mind\n" * 80)
    phone.locator(".message .meta").tap()
    expect(named(phone, "Thumbs down")).to_be_in_viewport()
    named(phone, "Thumbs down").tap()

    expect(phone.locator(".reaction")).to_have_text("👎")
    assert sim.messages(chat)[0].reactions == ["👎"]


def test_force_reply_makes_the_next_message_a_reply_unless_it_is_dismissed(page, expect, sim, api, chat):
    force, box = {"force_reply": True, "input_field_placeholder": "The title"}, page.get_by_label("Message")
    question = api.send("Which title?", reply_markup=force)
    expect(box).to_have_attribute("placeholder", "The title")
    page.reload()
    expect(box).to_have_attribute("placeholder", "The title")
    say(page, "Shop")
    expect(box).to_have_attribute("placeholder", "Message")
    say(page, "a prompt")
    expect(page.locator(".message.outgoing")).to_have_count(2)

    api.send("And now?", reply_markup=force)
    named(page, "Dismiss").click()
    page.reload()
    say(page, "another prompt")
    expect(page.locator(".message.outgoing")).to_have_count(3)

    replies = [message.reply_to for message in sim.messages(chat) if not message.from_bot]
    assert replies == [question["message_id"], None, None]
