"""What topicbus expects of Telegram without its documentation saying so, and a try at each in a topic."""

import functools
import json
import re
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from topicbus.doctor.findings import Finding, failed, passed
from topicbus.doctor.scratch_topic import ScratchTopic
from topicbus_leader.api import CallFailure, CallOk, CallRefused, ErrorKind
from topicbus_shared.base.text import printable, redact

_Answer = CallOk | CallRefused

_MARKS = 95  # As many as topicbus puts in one message.
_RICH_BYTES = 30_000  # As much as topicbus sends as one rich message.
_LAG_WAITS_S = (3, 7)  # Telegram is reported to find a topic for about 3 s after its deletion.
_CACHE_WAITS_S = (*_LAG_WAITS_S, 55)  # A send finds it in a cache for 60 s.
_INTRODUCTION = "The topicbus doctor is trying some calls here, and will delete this topic."
_PRIVATE_WORDS = re.compile(r"""(?<!\w)'[^']*'|"[^"]*"|\S*(?:\d{4}|[/\\@])\S*""")
_SLOW_REPLACEMENT = "A deleted topic may be replaced late. To replace it at once, write in a new topic."


def shareable(text: str) -> str:
    """Drops whatever could be a token, an id, a name or a path from another program's words."""
    return _PRIVATE_WORDS.sub("…", printable(redact(text)))


def describe(result: CallOk | CallFailure) -> str:
    if isinstance(result, CallRefused):
        return f'Telegram says "{shareable(result.cause)}"'
    # The cause of any other failure may name a host or a proxy.
    return "Telegram accepts it" if isinstance(result, CallOk) else "Telegram did not answer properly"


async def try_all(topic: ScratchTopic, *, rich_messages: bool) -> AsyncIterator[Finding]:
    """Tries each behaviour. The last ones are those of a deleted topic, so this deletes it on the way."""
    first = await topic.send(text=_INTRODUCTION)
    if (message_id := _message(first).get("message_id")) is None or topic.strays:
        seen = "it lands outside the topic" if topic.strays else describe(first)
        yield failed("send", f"a message to a new topic: {seen}", "Run this again later.")
        return
    yield passed("send", "a message to a new topic: it arrives there")

    rename = functools.partial(topic.call, "editForumTopic", name=topic.name)
    edit = functools.partial(topic.call, "editMessageReplyMarkup", message_id=message_id)
    blank = functools.partial(topic.send, text=" ")
    stops = "topicbus stops probing at the first such answer. It notices a deleted topic at its next message."
    yield _refused("same name", "a rename to the same name", await rename(), ErrorKind.UNCHANGED, stops)
    yield _refused("blank text", "a blank message", await blank(), ErrorKind.EMPTY_TEXT, stops)
    unsure = "topicbus has one check fewer of whether a topic exists."
    yield _refused("empty edit", "an edit that changes nothing", await edit(), ErrorKind.UNCHANGED, unsure)
    yield await _try_many_marks(topic)
    yield await _try_long_links(topic)
    if rich_messages:
        yield await _try_long_rich_message(topic)
    if topic.is_group:
        yield await _try_closed_topic(topic)

    if not await topic.delete():
        yield failed(
            "gone", "the topic was not deleted, so no call to a deleted one was tried", "Run this again."
        )
        return
    send = functools.partial(topic.send, text=_INTRODUCTION)
    delete = functools.partial(topic.call, "deleteForumTopic")
    gone, not_found = ErrorKind.TOPIC_GONE, ErrorKind.THREAD_NOT_FOUND
    for check, what, call, kinds, waits_s in (
        ("gone: name", "a rename of a deleted topic", rename, (gone,), _LAG_WAITS_S),
        ("gone: edit", "an edit in a deleted topic", edit, (ErrorKind.MESSAGE_GONE,), _LAG_WAITS_S),
        ("gone: send", "a message to a deleted topic", send, (not_found, gone), ()),
        ("gone: blank", "a blank message to a deleted topic", blank, (not_found, gone), _CACHE_WAITS_S),
    ):
        result = await _once_caught_up(topic, call, waits_s)
        is_expected = isinstance(result, CallRefused) and result.kind in kinds
        yield _finding(check, what, describe(result), is_expected, _SLOW_REPLACEMENT)
    result = await delete()
    is_expected = isinstance(result, CallOk) or result.kind is gone
    blocked = "A cleanup may fail for a topic that you have deleted already."
    yield _finding("gone: delete", "deleting a deleted topic", describe(result), is_expected, blocked)


async def _once_caught_up(
    topic: ScratchTopic, call: Callable[[], Awaitable[_Answer]], waits_s: tuple[int, ...]
) -> _Answer:
    """Makes the call again after each wait, for as long as Telegram still finds the deleted topic."""
    result = await call()
    for wait_s in waits_s:
        if isinstance(result, CallOk) or result.kind not in (ErrorKind.UNCHANGED, ErrorKind.EMPTY_TEXT):
            break
        await topic.pause(wait_s)
        result = await call()
    return result


async def _try_many_marks(topic: ScratchTopic) -> Finding:
    marks = [{"type": "bold", "offset": 2 * number, "length": 1} for number in range(_MARKS)]
    result = await topic.send(text=" ".join("x" * _MARKS), entities=marks)
    kept = len(_message(result).get("entities", ()))
    seen = f"{kept} are kept" if isinstance(result, CallOk) else describe(result)
    lost = "A long answer may lose some of its formatting."
    return _finding("formatting", f"{_MARKS} bold words", seen, kept == _MARKS, lost)


async def _try_long_links(topic: ScratchTopic) -> Finding:
    """Either answer will do, as long as a refusal is one that makes topicbus send plain text instead."""
    url = "https://example.com/" + "a" * 980
    links = [{"type": "text_link", "offset": 2 * number, "length": 1, "url": url} for number in range(12)]
    no_preview = {"is_disabled": True}
    result = await topic.send(text=" ".join("x" * 12), entities=links, link_preview_options=no_preview)
    if isinstance(result, CallRefused):
        seen, is_expected = describe(result), result.kind is ErrorKind.OTHER
    else:
        kept = len(_message(result).get("entities", ()))
        seen, is_expected = f"{kept} are kept", kept == len(links)
    lost = "An answer with many long links may lose some."
    return _finding("long links", "12 links of 1,000 characters", seen, is_expected, lost)


async def _try_long_rich_message(topic: ScratchTopic) -> Finding:
    word, end = "слово ", "end"
    markdown = word * ((_RICH_BYTES - len(end)) // len(word.encode())) + end
    result = await topic.send("sendRichMessage", rich_message={"markdown": markdown})
    is_whole = word + end in json.dumps(_message(result).get("rich_message"), ensure_ascii=False)
    seen = describe(result) if isinstance(result, CallRefused) else f"it is {'whole' if is_whole else 'cut'}"
    what = f"a rich message of {_RICH_BYTES:,} bytes"
    return _finding("rich text", what, seen, is_whole, "Set `rich_messages = false`.")


async def _try_closed_topic(topic: ScratchTopic) -> Finding:
    if isinstance(result := await topic.call("closeForumTopic"), CallOk):
        result = await topic.send(text="The bot can write in a closed topic.")
        await topic.call("reopenForumTopic")  # So that no later refusal is about its being closed.
    held = "Messages for a closed topic wait until it is reopened."
    what = "closing a topic, and writing there"
    return _finding("closed topic", what, describe(result), isinstance(result, CallOk), held)


def _refused(check: str, what: str, result: _Answer, kind: ErrorKind, effect: str) -> Finding:
    return _finding(
        check, what, describe(result), isinstance(result, CallRefused) and result.kind is kind, effect
    )


def _finding(check: str, what: str, seen: str, is_expected: bool, effect: str) -> Finding:
    text = f"{what}: {seen}"
    return passed(check, text) if is_expected else failed(check, text, f"{effect} Please share this report.")


def _message(result: _Answer) -> dict[str, Any]:
    return result.result if isinstance(result, CallOk) and isinstance(result.result, dict) else {}
