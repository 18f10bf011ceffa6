"""A race's start: who may start one, its base and its worktrees."""

import os
import subprocess
from pathlib import Path

import pytest

from tests.follower.fakes import Follower
from tests.follower.races.life import first_workspace
from tests.follower.races.steps import begin, branches, files, keep, step
from tests.support.cluster import git
from topicbus_follower.git import restore
from topicbus_follower.races import base, beginning
from topicbus_protocol.items import RaceBegun
from topicbus_shared.base import free_space
from topicbus_shared.base.ids import workspace_id
from topicbus_shared.config import roots
from topicbus_shared.config.follow_options import FollowOptions
from topicbus_shared.config.saved_options import saved_options
from topicbus_shared.config.settings import Settings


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
    async with Follower(tmp_path, "work").running() as closed:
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


async def test_allow_branch_starts_another_agent_only_inside_roots(tmp_path, repository, monkeypatch):
    git(repository, "worktree", "add", "-q", str(tmp_path / "outside"))
    allowed = []
    monkeypatch.setattr(
        beginning, "is_inside_roots", lambda _, path: roots.is_inside_roots(Settings(roots=(*allowed,)), path)
    )
    async with first_workspace(tmp_path, handler="harmless:echo").running() as handler:
        refusal = (await step(handler, "begin", agents=("claude", "claude.2"))).failure
        assert f"add {repository} to `roots` in {tmp_path}/config.toml" in refusal
        assert branches(repository) == ["main", "outside"]

    async with first_workspace(tmp_path, "outside", repository, agent="claude").running() as first:
        assert "may start codex only" in (await step(first, "begin", agents=("claude", "codex"))).failure
        await begin(first, "claude", "claude.2")
        allowed.append(str(repository))
        assert not (await step(first, "begin", race_id="r2", agents=("codex",))).failure
