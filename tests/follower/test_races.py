"""A race's git work, with real repositories and a follower in this process."""

import asyncio
import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from msgspec.structs import replace

from tests.follower.fakes import Follower, until
from tests.follower.git_steps import act, edit, shell, undo
from tests.follower.race_life import first_workspace, under_up_with_two_agents
from tests.support.cluster import git
from topicbus import follow
from topicbus_follower.git import objects, restore
from topicbus_follower.races import actions, base, beginning, removal, results
from topicbus_follower.workspace import LocalWorkspace
from topicbus_protocol.items import GitAction, Patch, RaceBegun, RaceStepEnded
from topicbus_protocol.races import RaceErrand
from topicbus_shared.base import free_space
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.saved_options import saved_options
from topicbus_shared.config.settings import Settings
from topicbus_shared.journal import ownership
from topicbus_shared.process.birth import own_birth
from topicbus_shared.process.markers import MARKER_VARIABLE


@pytest.fixture(autouse=True)
def two_files_and_two_agents_under_up(monkeypatch, repository):
    (repository / "b").write_text("one\n")
    git(repository, "add", "b")
    git(repository, "commit", "-qm", "b")
    under_up_with_two_agents(monkeypatch.setattr)


@pytest.fixture
def first(tmp_path, repository):
    return first_workspace(tmp_path)


async def step(follower, name, agent="", race_id="r1", **keys):
    kind = RaceBegun if name == "begin" else RaceStepEnded
    number = len(follower.leader.received(kind)) + 1
    await follower.leader.deliver(RaceErrand(name, race_id, agent, **keys).as_action())
    report = await follower.leader.report(kind, number)
    assert report.race_id == race_id and getattr(report, "agent", "") == agent
    return report


async def begin(follower, *agents):
    """Begins a race, and returns each entrant's directory."""
    begun = await step(follower, "begin", agents=agents or ("claude",))
    assert [begun.failure, *(each.failure for each in begun.worktrees)] == [""] * (1 + len(agents or "1"))
    return [Path(each.path) for each in begun.worktrees]


async def keep(follower, agent="claude"):
    return await step(
        follower, "keep", agent, version=(await step(follower, "measure", agent)).changes.version
    )


@contextlib.asynccontextmanager
async def serving(follower, number=0):
    """Runs the follower of an entrant of the last race."""
    place = follower.leader.received(RaceBegun)[-1].worktrees[number]
    entrant = Follower(follower.home.state.parent, place.path, checkpoints=True)
    entrant.workspace = LocalWorkspace(entrant.path, place.name, follower.path)
    entrant.state_directory = follower.home.workspace(entrant.workspace.id)
    async with entrant.running():
        yield entrant


def files(directory):
    found = (file for file in directory.rglob("*") if ".git" not in file.parts and file.is_file())
    return {str(file.relative_to(directory)): file.read_bytes() for file in found}


def branches(repository):
    return git(repository, "branch", "--format=%(refname:short)").split()


async def test_each_entrant_begins_with_the_uncommitted_files_and_no_commit_holds_them(first, repository):
    async with first.running():
        (repository / "staged").write_text("staged\n")
        (repository / "forced.session").write_text("tracked though ignored\n")
        git(repository, "add", "-f", "staged", "forced.session")
        (repository / "a").write_text("unstaged\n")
        (repository / "b").unlink()
        (repository / "new").mkdir()
        (secret := repository / "new" / os.fsdecode(b"k\xffey")).write_text("untracked\n")
        secret.chmod(0o600)
        (repository / "link").symlink_to("a")
        wanted = files(repository)
        (repository / "my.session").write_text("ignored\n")
        index, before = (repository / ".git/index").read_bytes(), files(repository)

        paths = await begin(first, "claude", "codex", "claude.2")

        assert [files(path) for path in paths] == [wanted] * 3 and len(set(paths)) == 3
        assert (paths[0] / "link").is_symlink() and restore.is_private(paths[0] / "new" / secret.name)
        assert first.leader.received(RaceBegun)[0].remarks.endswith(": my.session")
        assert ((repository / ".git/index").read_bytes(), files(repository)) == (index, before)
        assert git(repository, "rev-list", "--all") == git(repository, "rev-list", "main")
        with pytest.raises(subprocess.CalledProcessError):
            git(repository, "cat-file", "-e", git(repository, "hash-object", "a").strip())
        assert (await step(first, "measure", "claude.2")).changes.files == 0


async def test_the_model_and_mode_pass_only_to_the_same_agent(tmp_path, repository):
    options = {"agent": "claude", "model": "opus", "mode": "plan", "setup": "make", "check": "make test"}
    async with first_workspace(tmp_path, **options).running() as first:
        begun = await step(first, "begin", agents=("claude.2", "codex"))

    saved = [saved_options(first.home, workspace_id(each.path, each.name)) for each in begun.worktrees]
    assert [(each.agent, each.model, each.mode) for each in saved] == [
        ("claude", "opus", "plan"),
        ("codex", None, None),
    ]
    assert {(each.setup, each.check, each.allow_branch) for each in saved} == {("make", "make test", True)}


def test_a_project_that_names_no_agent_gives_its_model_to_no_other():
    project, place = FollowOptions("/api", model="opus"), base.EntrantPlace("codex", "b", "/w", "/w", "n")

    own = beginning._entrant_options(
        FollowOptions("/api", agent="claude"), Settings(projects=(project,)), place
    )

    assert not own.filled_from(project).model


async def test_a_refused_race_leaves_nothing(first, repository, monkeypatch):
    async with first.running():

        async def refusal(*agents):
            return (await step(first, "begin", agents=agents)).failure

        assert (
            await refusal("claude", "../x") == "This machine has no agent named “../x”. It has claude, codex."
        )
        assert "gemini is not installed" in await refusal("claude", "gemini")
        assert "a name of its own" in await refusal("claude", "claude")
        with monkeypatch.context() as patched:
            patched.setattr(free_space, "free_bytes", lambda directory: 1e6)
            assert "disk has 1 MB free" in await refusal("claude", "codex")
        await first.hold("p1")
        assert "The agent is at work" in await refusal("claude")

        assert len(git(repository, "for-each-ref").splitlines()) == 1
        assert not [*repository.parent.glob("*worktrees*"), *first.state_directory.glob("races/*")]


async def test_at_the_limit_only_a_race_with_no_worktree_makes_room(first, repository, monkeypatch):
    monkeypatch.setattr(base, "MAX_RACES", 1)
    async with first.running():
        [claude] = await begin(first)
        assert "End one" in (await step(first, "begin", race_id="r2", agents=("claude",))).failure
        git(repository, "worktree", "remove", str(claude))

        assert not (await step(first, "begin", race_id="r3", agents=("claude",))).failure
        assert len(git(repository, "for-each-ref", "refs/topicbus").splitlines()) == 1


async def test_a_race_needs_allow_branch_and_a_repository(tmp_path):
    async with Follower(tmp_path, "closed").running() as closed:
        assert "allow_branch = true" in (await step(closed, "begin", agents=("claude",))).failure
    async with first_workspace(tmp_path, "plain").running() as first:
        assert "needs a git repository" in (await step(first, "begin", agents=("claude",))).failure


async def test_one_entrant_s_failure_spares_the_others(first, repository):
    async with first.running():
        git(repository, "config", "filter.picky.smudge", 'case "$PWD" in *claude) exit 1;; esac; cat')
        git(repository, "config", "filter.picky.clean", "cat")
        git(repository, "config", "filter.picky.required", "true")
        (repository / ".git/info/attributes").write_text("b filter=picky\n")

        claude, codex = (await step(first, "begin", agents=("claude", "codex"))).worktrees

        assert "smudge filter picky failed" in claude.failure and not Path(claude.path).exists()
        assert not codex.failure and branches(repository) == ["main", Path(codex.path).name]
        assert not (await step(first, "remove", "claude")).failed


async def test_a_repeat_finds_its_worktrees_and_makes_the_rest_from_the_same_base(first, repository):
    async with first.running():
        (repository / "a").write_text("when the race began\n")
        claude, codex = await begin(first, "claude", "codex")
        (claude / "a").write_text("claude's work\n")
        (repository / "a").write_text("later\n")
        git(repository, "worktree", "remove", "--force", str(codex))

        assert await begin(first, "claude", "codex") == [claude, codex]
        assert [(path / "a").read_text() for path in (claude, codex)] == [
            "claude's work\n",
            "when the race began\n",
        ]


async def test_a_branch_with_no_commit_can_race(tmp_path, repository):
    git(tmp_path, "init", "-q", "fresh")
    (tmp_path / "fresh/a").write_text("one\n")
    async with first_workspace(tmp_path, "fresh").running() as first:
        [claude] = await begin(first)
        assert files(claude) == {"a": b"one\n"} and git(claude, "ls-tree", "HEAD") == ""
        (claude / "a").write_text("two\n")

        assert not (await keep(first)).failed and files(first.path) == {"a": b"two\n"}
        assert (await step(first, "remove", "claude")).text == "" and branches(first.path) == []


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


async def test_every_failure_names_its_race_and_entrant(first, monkeypatch):
    async with first.running():
        [claude] = await begin(first)
        assert "That race is over" in (await step(first, "keep", "claude", race_id="other")).text
        assert "no such entrant" in (await step(first, "remove", "codex")).text
        assert "Upgrade it" in (await step(first, "rematch", "claude")).text
        shutil.rmtree(claude)
        assert (await step(first, "measure", "claude")).text == "The worktree of claude is gone."
        assert not (await step(first, "remove", "claude")).failed and branches(first.path) == ["main"]

        monkeypatch.setattr(actions, "_STEP_TIMEOUT_S", 0)
        monkeypatch.setattr(results, "measure", lambda *arguments: asyncio.Event().wait())
        late = await step(first, "diff", "claude")
        assert (late.failed, late.text) == (True, "It took too long.")


async def test_remove_takes_the_agent_s_commits_its_uncommitted_work_and_its_processes(first, repository):
    async with first.running():
        [claude] = await begin(first)
        async with serving(first) as entrant:
            await shell(entrant, "p1", "echo two > a; git commit -qam two; echo three > c")
            marker = await entrant.db.write("test", ownership.renew_marker)
        with subprocess.Popen(
            ["cat"], stdin=subprocess.PIPE, cwd=claude, env={MARKER_VARIABLE: marker}
        ) as job:
            removed = await step(first, "remove", "claude")
            await until(lambda: job.poll() is not None, "the agent's job to end")

        assert (removed.failed, removed.text) == (False, "")
        assert list(claude.parent.iterdir()) == [] and branches(repository) == ["main"]


async def test_remove_keeps_a_branch_with_the_user_s_commits_or_one_that_was_pushed(first, repository):
    async with first.running():
        claude, codex = await begin(first, "claude", "codex")
        git(claude, "commit", "-q", "--allow-empty", "-m", "mine")
        async with serving(first, 1) as entrant:
            await shell(entrant, "p1", "git commit -q --allow-empty -m codex")
        git(repository.parent, "init", "-q", "--bare", "remote.git")
        git(repository, "remote", "add", "origin", str(repository.parent / "remote.git"))
        git(codex, "push", "-q", "origin", "HEAD:refs/heads/another-name")

        assert "stays, since it has commits that may be yours" in (await step(first, "remove", "claude")).text
        assert "stays, since it was pushed" in (await step(first, "remove", "codex")).text
        assert branches(repository) == ["main", claude.name, codex.name] and not list(claude.parent.iterdir())


async def test_a_worktree_stays_if_it_is_in_use_or_not_the_race_s(first, repository, monkeypatch):
    async with first.running():
        monkeypatch.setattr(removal, "_FOLLOWER_EXIT_S", 0.1)
        monkeypatch.setattr(removal, "_PROGRAMS_EXIT_S", 0.1)
        [claude] = await begin(first)

        async def refusal():
            refused = await step(first, "remove", "claude")
            assert refused.failed and (claude / "a").exists()
            return refused.text

        [place] = first.leader.received(RaceBegun)[0].worktrees
        lock = ownership.journal_lock(first.home.workspace(workspace_id(place.path, place.name)))
        assert lock.try_acquire() and "is still served" in await refusal()
        lock.release()
        with subprocess.Popen(["cat"], stdin=subprocess.PIPE, cwd=claude) as program:
            assert f"in use by cat (pid {program.pid})" in await refusal()
        git(claude, "checkout", "-q", "--detach")
        git(claude, "commit", "-q", "--allow-empty", "-m", "mine")
        assert "commits on no branch" in await refusal()
        git(repository, "worktree", "remove", str(claude))
        git(repository, "worktree", "add", "-q", str(claude), claude.name)
        assert "not the worktree that this race made" in await refusal()
