"""The chat page in headless Chromium."""

import pytest

from tests.simulator.client import keyboard, wait_for

pytestmark = pytest.mark.external


@pytest.fixture
def page(browser, sim):
    page, problems = browser.new_page(), []
    page.on("pageerror", lambda error: problems.append(error))
    page.on("console", lambda line: line.type == "error" and problems.append(line.text))
    page.on("request", lambda sent: sent.url.startswith(sim.page_url) or problems.append(sent.url))
    page.goto(sim.page_url)
    yield page
    page.close()
    assert problems == []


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
