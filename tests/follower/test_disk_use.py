"""The bounds on received files and saved answers, and what happens when they have nowhere to go."""

import os
import shutil

import pytest

from tests.follower.fakes import Follower, until
from tests.follower.test_attachments import document, downloads  # noqa: F401
from topicbus_follower import inbox, turn_ending
from topicbus_follower.inbox import Inbox
from topicbus_follower.runners.base import TurnResult
from topicbus_protocol.items import MAX_ANSWER_BYTES, Prompt, TurnOutcome
from topicbus_shared.base import free_space
from topicbus_shared.journal import turn_queue

LONG = TurnResult(TurnOutcome.ANSWERED, "x" * (MAX_ANSWER_BYTES + 1))


@pytest.fixture
def replies(request):
    return request.getfixturevalue("downloads")


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


async def test_a_directory_that_is_gone_is_not_made_again_for_a_file(tmp_path, replies):
    replies.append(b"one")
    async with Follower(tmp_path).running() as follower:
        shutil.rmtree(follower.path)
        ended = await follower.ask("a", "look", (document("a.txt"),))

    assert ended.outcome is TurnOutcome.FAILED and f"{follower.path} is gone" in ended.detail
    assert not follower.path.exists() and follower.runner.heard == []


async def test_a_file_that_would_fill_the_disk_fails_only_its_prompt(tmp_path, replies, monkeypatch):
    monkeypatch.setattr(free_space, "free_bytes", lambda directory: 11_000_000)
    replies += [bytes(2_000_000), b"small"]
    async with Follower(tmp_path).running() as follower:
        ended = await follower.ask("a", "look", (document("big.bin"),))
        await follower.ask("b", "look", (document("small.txt"),))

    assert "its disk has 11 MB free, and 12 MB are needed. Free some disk space" in ended.detail
    assert files_in(follower.path / ".topicbus/inbox") == ["b/small.txt"]


async def test_the_oldest_files_go_but_never_those_of_a_prompt_that_waits(tmp_path, replies, monkeypatch):
    monkeypatch.setattr(inbox, "MAX_FILES", 2)
    replies += [b"data"] * 5
    async with Follower(tmp_path).running() as follower:
        folder = follower.path / ".topicbus/inbox"
        await follower.ask("ended", "look", (document("a.txt"),))
        await follower.hold("held")
        for prompt_id in "bcd":
            await follower.leader.deliver(Prompt(prompt_id, "look", (document("a.txt"),)))
        await until(
            lambda: len(replies) == 1 and not turn_queue.next_unfetched(follower.db.read), "the files"
        )
        assert sorted(os.listdir(folder)) == ["b", "c", "d"]

        follower.turns.running.stop("held")
        await follower.ask("e", "no file")
        await follower.ask("f", "look", (document("a.txt"),))

    assert files_in(folder) == ["d/a.txt", "f/a.txt"]


def test_files_that_the_user_added_changed_or_linked_are_never_deleted(tmp_path, monkeypatch):
    (work := tmp_path / "work").mkdir()
    box = Inbox(work, tmp_path)
    for name in ("edited", "linked", "shared", "plain", "newest"):
        box.save(box.folder / name / "a.txt", b"data")
    (box.folder / "edited/a.txt").write_text("my notes")
    (box.folder / "linked").rename(work / "moved")
    (box.folder / "linked").symlink_to(work / "moved")
    for name in ("mine.txt", "shared/mine.txt"):
        (box.folder / name).write_text("mine")

    monkeypatch.setattr(inbox, "MAX_BYTES", 4)
    box.trim(set())
    assert files_in(box.folder) == ["edited/a.txt", "mine.txt", "newest/a.txt", "shared/mine.txt"]
    assert (work / "moved/a.txt").exists() and not (box.folder / "plain").exists()
    assert [file.prompt_id for file in box.saved()] == ["newest"]


def test_the_latest_long_answers_are_kept_even_after_the_clock_was_set_back(tmp_path, monkeypatch):
    monkeypatch.setattr(turn_ending, "SAVED_ANSWERS_KEPT", 2)
    for number, name in enumerate(("answer-a.md", "answer-b.md", "notes.md")):
        (tmp_path / name).touch()
        os.utime(tmp_path / name, (2**32 + number,) * 2)

    assert str(tmp_path / "answer-c.md") in turn_ending.make_ending("c", LONG, 1, tmp_path).detail
    assert files_in(tmp_path) == ["answer-b.md", "answer-c.md", "notes.md"]


def test_a_long_answer_that_would_fill_the_disk_is_sent_cut_with_the_cause(tmp_path, monkeypatch):
    monkeypatch.setattr(free_space, "free_bytes", lambda directory: 10_500_000)
    ended = turn_ending.make_ending("a", LONG, 1, tmp_path)

    assert "The rest could not be saved: its disk has 10 MB free" in ended.detail
    assert len(ended.text) == MAX_ANSWER_BYTES and files_in(tmp_path) == []


def test_a_file_is_saved_even_if_the_list_of_saved_files_cannot_be(tmp_path):
    box = Inbox(tmp_path, tmp_path / "unwritable")
    box.save(path := box.folder / "a" / "a.txt", b"data")
    assert (path.read_bytes(), box.saved()) == (b"data", [])
