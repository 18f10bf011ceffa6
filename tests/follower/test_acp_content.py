"""What an ACP agent sends besides plain text reaches the user as what it is."""

import asyncio

import pytest
from acp import schema

from tests.follower.fakes import ScriptedHost, until
from tests.follower.test_acp_client import chunk, text, tool_call, tool_update
from topicbus_follower.runners import acp_content
from topicbus_follower.runners.acp_client import AcpClient
from topicbus_follower.runners.dialects import dialect_of
from topicbus_shared.base.errors import Rejected


class FileHost(ScriptedHost):
    def __init__(self):
        super().__init__()
        self.files, self.refusal, self.is_reachable = [], None, True

    async def send_file(self, name, data, caption):
        await until(lambda: self.is_reachable, "a leader")
        if self.refusal:
            raise self.refusal
        self.files.append((name, data))


def image(data="YQ==", **fields):
    return schema.ImageContentBlock(type="image", data=data, mime_type="image/png", **fields)


def embedded(resource):
    return schema.EmbeddedResourceContentBlock(type="resource", resource=resource)


def link(name, uri):
    return schema.ResourceContentBlock(type="resource_link", name=name, uri=uri)


async def answer_to(host, *updates):
    client = AcpClient(host, asyncio.Event())
    client.dialect = dialect_of("@agentclientprotocol/codex-acp")
    await client.session_update("session", chunk(image()))  # Replayed, so it is never sent.
    transcript = client.begin_turn()
    for update in updates:
        await client.session_update("session", update)
    await client.content.wait_until_sent()
    return transcript.text


async def test_media_are_sent_in_order_and_named_in_the_answer():
    audio = schema.AudioContentBlock(type="audio", data="Yg==", mime_type="audio/wav")
    blob = embedded(schema.BlobResourceContents(uri="file:///tmp/a%20b.pdf", blob="Yw=="))
    answer = await answer_to(
        host := FileHost(), text("See:"), *map(chunk, (image(), audio, blob)), text("Done.")
    )

    assert host.files == [("image-1.png", b"a"), ("audio-2.wav", b"b"), ("a b.pdf", b"c")]
    assert answer == "See:\n\n📎 `image-1.png`\n\n📎 `audio-2.wav`\n\n📎 `a b.pdf`\n\nDone."


@pytest.mark.parametrize(
    ("content", "shown"),
    [
        (link("a", "file:///src/a%20b_c.py"), "`/src/a b_c.py`"),
        (link("[x]", "https://example.com/a_(b)"), r"[\[x\]](https://example.com/a_%28b%29)"),
        (link("x", "tg://user?id=1"), "`tg://user?id=1`"),
        (
            embedded(schema.TextResourceContents(uri="file:///a", text="```\n*b*\n")),
            "`/a`\n````\n```\n*b*\n````",
        ),
        (image("not base64!"), "📎 `image-1.png` was not sent: its data is not valid base64."),
        (
            image("", uri="file:///a.png"),
            "📎 `a.png` was not sent: it is empty. The agent has it as `/a.png`.",
        ),
    ],
)
async def test_the_rest_is_shown_in_the_answer(content, shown):
    assert (await answer_to(host := FileHost(), chunk(content))).strip() == shown and not host.files


async def test_the_answer_says_what_the_limits_kept_back():
    answer = await answer_to(host := FileHost(), chunk(image("A" * 27_000_000)), *[chunk(image())] * 10)

    assert len(host.files) == 9 and "over 20 MB" in answer and "at most 10 files" in answer


@pytest.mark.parametrize(("title", "count"), [("View image", 0), ("Image generation", 1)])
async def test_a_tool_s_image_is_sent_once_and_only_if_the_tool_made_it(title, count):
    result = tool_update(content=[schema.ContentToolCallContent(type="content", content=image())])
    await answer_to(host := FileHost(), tool_call(title=title), result, tool_update(status="completed"))

    assert len(host.files) == count


async def test_a_file_that_is_late_does_not_hold_the_answer_and_a_refusal_is_told(monkeypatch):
    monkeypatch.setattr(acp_content, "_SEND_WAIT_S", 0.001)
    host = FileHost()
    host.is_reachable, host.refusal = False, Rejected("No room.")
    await answer_to(host, chunk(image()))
    assert "Not sent yet: image-1.png" in host.notices.pop()

    host.is_reachable = True
    assert "could not be sent. No room." in (await until(lambda: host.notices, "a notice"))[0]
