"""What an entrant has changed, and Keep."""

import asyncio
import shutil
from pathlib import Path

from msgspec.structs import replace

from tests.follower.fakes import until
from tests.follower.git_steps import act, edit, undo
from tests.follower.races.life import first_workspace
from tests.follower.races.steps import begin, files, keep, serving, step
from tests.support.cluster import git
from topicbus import follow
from topicbus_follower.git import objects, queries, restore, setup_changes
from topicbus_protocol.items import CheckEnded, GitAction, Patch, RaceBegun
from topicbus_shared.journal import ownership
from topicbus_shared.process.birth import own_birth


async def test_a_race_in_a_subdirectory_keeps_only_what_is_in_it(tmp_path, repository):
    (repository / "a").write_text("uncommitted, beside it\n")
    async with first_workspace(tmp_path, "work/web").running() as first:
        [claude] = await begin(first)
        assert claude.name == "web" and files(claude.parent) == files(repository)
        [place] = first.leader.received(RaceBegun)[0].worktrees
        by_hand = (first.home, first.workspace, claude.parent.name, place.name)
        assert (await asyncio.to_thread(follow._worktree, *by_hand)).path == claude
        (claude / "page").write_text("new\n")
        (claude.parent / "b").write_text("outside\n")
        before = files(repository)

        kept = await keep(first)

        assert "+1 −0: page" in kept.text and "outside this workspace's directory: b" in kept.text
        assert (await step(first, "measure", "claude")).text == "b"
        assert files(repository) == before | {"web/page": b"new\n"}


async def test_the_diff_has_commits_and_uncommitted_work_and_outlives_git_gc(tmp_path, repository):
    first = first_workspace(tmp_path)
    (repository / "a").write_text("staged\n")
    git(repository, "add", "a")
    async with first.running():
        [claude] = await begin(first)
        assert (await step(first, "diff", "claude")).text == "claude has changed no file."
    (claude / "a").write_text("committed\nby claude\n")
    (claude / "b").unlink()
    git(claude, "commit", "-qa", "--amend", "-m", "rewritten")
    (claude / "c").write_text("new\n")
    git(repository, "rm", "-qf", "a", "b")
    git(repository, "commit", "-q", "--amend", "--allow-empty", "-m", "rewritten too")
    git(repository, "reflog", "expire", "--expire=now", "--all")
    git(repository, "gc", "-q", "--prune=now")
    shutil.rmtree(first.state_directory / "checkpoints", ignore_errors=True)

    async with first.running():
        counts = (await step(first, "diff", "claude")).changes

    [patch] = first.leader.received(Patch)
    assert (counts.files, counts.added, counts.removed) == (3, 3, 2)
    assert patch.title == "claude:\n3 files changed, +3 −2: a, b, c" and "-staged\n+committed" in patch.text
    assert not list(first.state_directory.glob("races/*/objects/??"))


async def test_keep_is_a_turn_that_diff_shows_and_undo_takes_back(first, repository, monkeypatch):
    async with first.running():
        monkeypatch.setattr(objects, "MAX_BYTES", 0)  # So that every tidying collects.
        [claude] = await begin(first)
        (claude / "a").write_text("claude\n")
        (claude / "b").unlink()
        (claude / "src").mkdir()
        (claude / "src/run").write_text("new\n")
        (claude / "src/run").chmod(0o700)
        (repository / "mine").write_text("since the race began\n")
        before = files(repository)

        kept = await keep(first)

        assert kept.text == "✅ Kept claude: 3 files changed, +2 −2: a, b, src/run"
        assert kept.checkpoint and kept.changes.is_kept
        assert files(repository) == files(claude) | {"mine": before["mine"]}
        assert (repository / "src/run").stat().st_mode & 0o777 == 0o700
        for name, agent in (("remove", "claude"), ("clear", "")):
            assert not (await step(first, name, agent)).failed
        assert "refs/topicbus" not in git(repository, "for-each-ref")
        assert not list(first.state_directory.glob("races/*"))
        shown = await act(first, GitAction("diff"))
        assert shown.title.startswith("The turn “Keep claude”:") and "+claude" in shown.text
        await first.ask("p1", "go on")
        assert "another agent, claude. These files have changed: a, b, src/run]" in first.runner.heard[0]
        await undo(first)
        assert files(repository) == before


async def test_keep_refuses_by_name_a_file_that_was_edited_since(first, repository):
    async with first.running():
        [claude] = await begin(first)
        for name in "abc":
            (claude / name).write_text("claude\n")
        await edit(first, "p1", b="mine\n", c="mine too\n")
        before = files(repository)

        refused = await keep(first)

        assert refused.failed and refused.text == "Nothing was kept. Edited since the race began: b, c."
        assert files(repository) == before


async def test_keep_takes_only_what_was_shown_and_waits_for_both_agents(first, repository):
    async with first.running():
        [claude] = await begin(first)
        (claude / "a").write_text("shown\n")
        shown = (await step(first, "measure", "claude")).changes.version
        (claude / "a").write_text("later\n")
        changed = await step(first, "keep", "claude", version=shown)
        assert changed.failed and "have changed since" in changed.text and changed.changes.version != shown

        async with serving(first) as entrant:
            await entrant.db.write("test", lambda tx: ownership.claim(tx, own_birth()))
            await entrant.hold("p1")
            assert "claude is still at work" in (await keep(first)).text
            dead = replace(own_birth(), started_s=1.0)
            await entrant.db.write("test", lambda tx: ownership.claim(tx, dead))
        await first.hold("p2")
        assert "The agent is at work" in (await keep(first)).text
        assert (repository / "a").read_text() == "one\n"
        first.runner.released.set()
        await first.leader.ending("p2")

        assert not (await keep(first)).failed and (repository / "a").read_text() == "later\n"


async def test_two_results_never_mix(first, repository):
    async with first.running():
        claude, codex = await begin(first, "claude", "codex")
        (claude / "x").write_text("claude\n")
        (codex / "y").write_text("codex\n")
        await keep(first)
        assert "You have kept claude already" in (await keep(first, "codex")).text

        await undo(first)
        (repository / "x").write_text("mine\n")
        assert not (await step(first, "measure", "claude")).changes.is_kept
        assert (await keep(first, "codex")).changes.is_kept
        (repository / "y").unlink()
        assert not (await step(first, "measure", "codex")).changes.is_kept


async def test_a_keep_that_fails_half_way_is_taken_back(first, repository, monkeypatch):
    async with first.running():
        [claude] = await begin(first)
        for name in "ab":
            (claude / name).write_text("claude\n")
        before, rename = files(repository), Path.replace

        def fail_on_b(source, target):
            if target == repository / "b":
                raise OSError(28, "No space left on device", str(target))
            return rename(source, target)

        with monkeypatch.context() as patched:
            patched.setattr(Path, "replace", fail_on_b)
            failed = await keep(first)

        assert failed.failed and failed.text.startswith("Nothing was kept. No space left on device: b.")
        assert files(repository) == before
        assert not (await keep(first)).failed and files(repository) == files(claude)


async def test_a_file_that_is_edited_during_a_keep_is_left_alone_by_its_undo_too(
    first, repository, monkeypatch
):
    async with first.running():
        [claude] = await begin(first)
        for name in "ab":
            (claude / name).write_text("claude\n")
        with monkeypatch.context() as patched:
            patched.setattr(restore, "crash_point", lambda *point: (repository / "b").write_text("mine\n"))
            kept = await keep(first)

        assert kept.text.endswith("+1 −1: a\n⚠️ Left as they are, since they were edited meanwhile: b")
        await undo(first)
        assert [(repository / name).read_text() for name in "ab"] == ["one\n", "mine\n"]


async def test_what_only_the_setup_changed_is_not_kept(first, repository):
    async with first.running():
        [claude] = await begin(first)
        git_directory = await queries.git_directory(claude)
        async with serving(first) as entrant:
            async with setup_changes.recording(entrant.parts.checkpointer, git_directory):
                for name in ("a", "b", "lock"):
                    (claude / name).write_text("setup\n")
            await edit(entrant, "p1", a="claude\n", b="claude\n")
            async with setup_changes.recording(entrant.parts.checkpointer, git_directory):  # It is run again.
                (claude / "b").write_text("claude, and setup\n")

        kept = await keep(first)

        assert kept.text.endswith("Left out, as only the worktree's setup changed them: lock")
        assert files(repository) == {"a": b"claude\n", "b": b"claude, and setup\n"}


async def test_an_automatic_check_gives_way_to_a_race_and_to_keep_and_then_follows(tmp_path, repository):
    starts = tmp_path / "starts"
    check = f"echo >> {starts}; grep -q claude a || sleep 600"

    def has_started(times):
        return until(lambda: starts.exists() and starts.read_text() == "\n" * times, f"check number {times}")

    async with first_workspace(tmp_path, check=check).running() as first:
        await edit(first, "p1", b="mine\n")
        await has_started(1)
        [claude] = await begin(first)
        (claude / "a").write_text("claude\n")
        await has_started(2)

        assert not (await keep(first)).failed

        assert (await first.leader.report(CheckEnded)).passed
