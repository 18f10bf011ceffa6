"""A prompt's files: fetching them, naming them, and transcribing voice notes."""

import asyncio
import contextlib

import pytest

from tests.follower.fakes import Follower
from topicbus_follower import attachments
from topicbus_follower.inbox import Inbox
from topicbus_protocol.items import Notice, PromptFile, TurnOutcome
from topicbus_protocol.messages import Chunk
from topicbus_shared.base.errors import Rejected, Unreachable

VOICE = PromptFile("handle", "note.ogg", "voice", "audio/ogg")


def document(name):
    return PromptFile("handle", name, "document", "text/plain")


@pytest.fixture
def downloads(monkeypatch):
    """The leader's replies to the next requests for a file: its bytes, or an error."""
    replies = []

    class Connection:
        def send(self, message):
            pass

        async def receive(self):
            if isinstance(reply := replies.pop(0), Exception):
                raise reply
            return Chunk(reply, last=True)

        async def keep_alive(self):
            await asyncio.Event().wait()

    monkeypatch.setattr(attachments, "connect", lambda home: contextlib.nullcontext(Connection()))
    return replies


async def test_files_are_saved_under_safe_and_distinct_names(tmp_path, downloads):
    downloads += [b"one", b"two"]
    async with Follower(tmp_path).running() as follower:
        await follower.ask("a", "look", (document("../../a.txt"), document("A.TXT")))

    first, second = (follower.path / ".topicbus/inbox/a" / name for name in ("a.txt", "2-A.TXT"))
    assert follower.runner.heard == [f"look\n\nAttached file: {first}\n\nAttached file: {second}"]
    assert [file.path.read_bytes() for file in follower.runner.prompts[0].files] == [b"one", b"two"]
    assert (follower.path / ".topicbus/.gitignore").read_text() == "*\n"


@pytest.mark.parametrize(
    ("name", "saved"),
    [
        *((name, name) for name in (".env", ".env.local", ".gitignore", "हिन्दी.txt", "cafe\u0301.md")),
        ("../.env", ".env"),
        (".git", "_.git"),
        (".GIT. ", "_.GIT"),
        ("...", "file"),
        ("a" + "-" * 199 + "rf", "rf"),
    ],
)
async def test_a_file_keeps_its_name_if_that_is_harmless(tmp_path, downloads, name, saved):
    downloads.append(b"one")
    async with Follower(tmp_path).running() as follower:
        await follower.ask("a", "look", (document(name),))

    assert [path.name for path in (follower.path / ".topicbus/inbox/a").iterdir()] == [saved]


async def test_a_file_that_an_older_follower_saved_under_another_name_is_found(
    tmp_path, downloads, monkeypatch
):
    def save_as_before(self, path, data):
        save(self, path.with_name("env"), data)

    save = Inbox.save
    monkeypatch.setattr(Inbox, "save", save_as_before)
    downloads.append(b"one")
    async with Follower(tmp_path).running() as follower:
        await follower.ask("a", "look", (document(".env"),))

    assert follower.runner.prompts[0].files[0].path.read_bytes() == b"one"


@pytest.mark.parametrize("command", ["cat", "", "false"])
async def test_a_quoted_voice_note_is_quoted_in_words_or_else_attached(tmp_path, downloads, command):
    downloads.append(b"drop it\nall")
    async with Follower(tmp_path, transcribe_command=command).running() as follower:
        await follower.ask("a", "is that wise?", (PromptFile("handle", "note.ogg", "quoted_voice", ""),))

    words = "The quoted voice note says:\n> drop it\n> all"
    file = f"Attached file: {follower.path}/.topicbus/inbox/a/note.ogg"
    assert follower.runner.heard == [f"is that wise?\n\n{words if command == 'cat' else file}"]


async def test_a_fetch_is_retried_while_the_leader_is_unreachable(tmp_path, downloads):
    downloads += [Unreachable("No leader."), b"one"]
    async with Follower(tmp_path).running() as follower:
        await follower.ask("a", "look", (document("a.txt"),))

    assert follower.runner.prompts[0].files[0].path.read_bytes() == b"one"


async def test_a_refused_fetch_fails_its_turn_and_the_queue_goes_on(tmp_path, downloads):
    downloads.append(Rejected("It is too big."))
    async with Follower(tmp_path).running() as follower:
        ended = await follower.ask("a", "look", (document("a.txt"),))
        await follower.ask("b", "two")

    assert ended.outcome is TurnOutcome.FAILED
    assert ended.detail == "a.txt could not be fetched, so the agent got nothing. It is too big."
    assert follower.runner.heard == ["two"]


async def test_a_file_is_not_saved_through_a_symbolic_link(tmp_path, downloads):
    downloads.append(b"one")
    (elsewhere := tmp_path / "elsewhere").mkdir()
    async with Follower(tmp_path).running() as follower:
        (follower.path / ".topicbus").symlink_to(elsewhere)
        ended = await follower.ask("a", "look", (document("a.txt"),))

    assert ended.outcome is TurnOutcome.FAILED and "it is a symbolic link" in ended.detail
    assert list(elsewhere.iterdir()) == []


@pytest.mark.parametrize("command", ["cat", "cat {} /dev/null"])
async def test_a_voice_note_becomes_text_that_the_user_also_sees(tmp_path, downloads, command):
    downloads.append(b"spoken words\n")
    async with Follower(tmp_path, transcribe_command=command).running() as follower:
        await follower.ask("a", "", (VOICE,))

    assert follower.runner.heard == ["spoken words"]
    assert follower.leader.received(Notice) == [Notice("🎙 spoken words")]


@pytest.mark.parametrize(
    ("command", "cause"),
    [("", "set `transcribe_command`"), ("false", "exited with status 1"), ("cat '", "Check its quotes")],
)
async def test_a_voice_note_that_cannot_be_transcribed_fails_its_turn(tmp_path, downloads, command, cause):
    downloads.append(b"spoken words")
    async with Follower(tmp_path, transcribe_command=command).running() as follower:
        ended = await follower.ask("a", "", (VOICE,))

    assert ended.outcome is TurnOutcome.FAILED and cause in ended.detail
    assert follower.runner.heard == []
