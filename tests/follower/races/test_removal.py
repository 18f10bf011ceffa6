"""A race's end: what goes with an entrant, and what stays."""

import asyncio
import shutil
import subprocess

from tests.follower.fakes import until
from tests.follower.git_steps import shell
from tests.follower.races.steps import begin, branches, serving, step
from tests.support.cluster import git
from topicbus_follower.races import actions, removal, results
from topicbus_protocol.items import RaceBegun
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.journal import ownership
from topicbus_shared.process.markers import MARKER_VARIABLE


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


async def test_an_entrant_drops_the_ref_once_the_first_workspace_is_gone(first, repository):
    async with first.running():
        [claude] = await begin(first)
    assert "refs/topicbus/races" in git(repository, "for-each-ref")

    async with serving(first) as entrant:
        assert not (await step(entrant, "abandon")).failed

    assert "refs/topicbus/races" not in git(repository, "for-each-ref") and (claude / "a").exists()
