"""Serving a git worktree as a workspace: `--worktree`, /branch and /unbranch."""

import contextlib
import os
import signal
import subprocess

import pytest

from tests.support.cluster import HANDLER, git, query, wait_for


def wait_until_online(cluster, follower):
    follower.wait_until(
        lambda: follower.pid in [each["pid"] for each in cluster.status()["workspaces"]], "it to come online"
    )


def test_a_worktree_is_another_workspace_of_the_project(cluster, repo):
    follower = cluster.spawn("follow", str(repo.path), "--worktree", "fix/login", *HANDLER, "--no-promote")
    wait_until_online(cluster, follower)
    tree = cluster.workspace("api-fix-login", directory="api.worktrees/fix-login")
    tree.ask("sh echo two > a")
    assert (tree.status["project"], (repo.path / "a").read_text()) == ("api", "one\n")
    assert "cannot name a branch" in cluster.refused("follow", "api", "--worktree=--force", *HANDLER)

    assert "uncommitted work in a" in cluster.refused("workspace", "remove-worktree", tree.name, "--yes")
    assert "not a linked worktree" in cluster.refused("workspace", "remove-worktree", "api", "--yes")
    git(tree.path, "commit", "-qam", "two")
    twin = cluster.follow("twin", directory="api.worktrees/fix-login")
    assert "twin is in it too" in cluster.refused("workspace", "remove-worktree", tree.name, "--yes")
    cluster.ok("workspace", "delete", twin.name)
    git(repo.path, "worktree", "lock", str(tree.path))
    assert "it is locked" in cluster.refused("workspace", "remove-worktree", tree.name, "--yes")
    assert tree.status["online"]
    git(repo.path, "worktree", "unlock", str(tree.path))
    cluster.refused("workspace", "remove-worktree", tree.name)  # Nobody answers its question.
    assert tree.path.exists()
    cluster.ok("workspace", "remove-worktree", tree.name, "--yes")
    assert not tree.path.exists() and git(repo.path, "show", "fix/login:a") == "two\n"


def test_a_checkout_that_is_killed_leaves_no_worktree_and_the_next_is_whole(cluster, repo):
    git(
        repo.path,
        "config",
        "filter.slow.smudge",
        "echo $PPID > $HOME/git; until test -e $HOME/go; do sleep 0.02; done; cat",
    )
    (repo.path / ".git/info/attributes").write_text("b filter=slow\n")
    (hook := repo.path / ".git/hooks/post-checkout").parent.mkdir(exist_ok=True)
    hook.write_text('echo "$PWD $1 $3" $(ls) >> "$HOME/hooks"\n')
    hook.chmod(0o755)
    repo.say("/branch idea")
    pid = wait_for(lambda: (cluster.root / "git").exists() and (cluster.root / "git").read_text())
    repo.process.kill()
    with contextlib.suppress(ProcessLookupError):  # The leader's recovery may be quicker.
        os.killpg(int(pid), signal.SIGKILL)
    path = cluster.root / "api.worktrees/idea"
    assert not path.exists()

    (cluster.root / "go").touch()
    repo.start().hears("now serves")
    assert git(path, "status", "--porcelain", "--branch") == "## idea\n"
    assert (cluster.root / "hooks").read_text() == f"{path} {'0' * 40} 1 a b\n"
    assert [record.name for record in repo.path.glob(".git/worktrees/*")] == ["idea"]


def test_a_checkout_that_fails_is_taken_back_with_its_branch(cluster, repo):
    git(repo.path, "config", "filter.broken.smudge", "false")
    git(repo.path, "config", "filter.broken.required", "true")
    (repo.path / ".git/info/attributes").write_text("b filter=broken\n")

    repo.say_and_hear("/branch idea", "smudge filter broken failed")
    assert (
        git(repo.path, "branch") == "* main\n" and len(git(repo.path, "worktree", "list").splitlines()) == 1
    )
    assert not [*cluster.root.glob("*api.worktrees*"), *repo.path.glob(".git/topicbus*")]


@pytest.mark.parametrize(
    ("point", "words"),
    [("worktree.rename:before", "stays whole"), ("worktree.rename:after", "is removed")],
)
def test_a_removal_that_is_killed_says_which_way_it_went(cluster, repo, point, words):
    git(repo.path, "worktree", "add", "-q", "-b", "idea", "../api.worktrees/idea")
    arguments = ("follow", str(repo.path), "--worktree", "idea", *HANDLER, "--no-promote")
    wait_until_online(cluster, cluster.spawn(*arguments, TOPICBUS_CRASH_AT=point))
    tree = cluster.workspace("api-idea", directory="api.worktrees/idea")
    tree.confirm(tree.say_and_hear("/unbranch", "Remove the worktree"), words)
    stays = words == "stays whole"
    assert (tree.path / "a").exists() == tree.path.exists() == stays

    repo.process.stop()
    repo.start()
    wait_for(lambda: not list(repo.path.glob(".git/topicbus*")))
    assert len(git(repo.path, "worktree", "list").splitlines()) == 1 + stays
    assert len(list(tree.path.parent.iterdir())) == stays


def test_a_worktree_that_git_itself_left_half_made_is_not_served(cluster, repo):
    git(repo.path, "worktree", "add", "-q", "--no-checkout", "--lock", "-b", "idea", "../half")

    repo.say_and_hear("/branch idea", "Git did not finish making")


def test_a_checkout_s_hook_is_not_given_the_token(cluster, repo):
    (hook := repo.path / ".git/hooks/post-checkout").parent.mkdir(exist_ok=True)
    hook.write_text('#!/bin/sh\nenv > "$HOME/seen"\n')
    hook.chmod(0o755)
    wait_until_online(cluster, cluster.spawn("follow", str(repo.path), "--worktree", "fix", *HANDLER))

    seen = (cluster.root / "seen").read_text()
    assert "LANG=" in seen and cluster.sim.token not in seen


def test_branch_and_unbranch_work_from_the_phone(cluster, repo):
    repo.say_and_hear("/branch ../up", "cannot name a branch")
    repo.say_and_hear("/branch idea", "now serves")
    tree = cluster.workspace("api-idea", directory="api.worktrees/idea")
    repo.say_and_hear("/branch idea", "already served")
    repo.say_and_hear("/unbranch", "Only a workspace that was started with --worktree")
    repo.process.stop()
    assert tree.status["online"] and tree.status["pid"] != repo.process.pid
    environment = tree.ask("env").text
    assert "LANG=" in environment and cluster.sim.token not in environment

    question = tree.say_and_hear("/unbranch", "Remove the worktree")
    (tree.path / "draft").touch()
    tree.confirm(question, "uncommitted work in draft")
    (tree.path / "draft").unlink()
    question = tree.say_and_hear("/unbranch", "Remove the worktree")
    (tree.path / "released").touch()
    tree.confirm(tree.confirm(question, "go too: released"), "is removed")
    wait_for(lambda: not tree.status["online"])
    assert not tree.path.exists()


def test_a_worktree_belongs_to_its_main_checkout_s_project(cluster, leader):
    for words in ("init -q shop", "-C shop commit -q --allow-empty -m x", "-C shop worktree add -q ../fix"):
        git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *words.split()]
        subprocess.run(git, cwd=cluster.root, env=cluster.env, check=True)
    cluster.follow("fix")
    cluster.follow("shop").ask("hi")

    events = query(cluster.home.store, "SELECT group_concat(json_extract(body, '$.type'), ' ') FROM events")
    assert events.split() == [
        *("project.created", "workspace.created", "workspace.created"),
        *("turn.requested", "turn.started", "turn.ended"),
    ]
    assert query(cluster.home.store, "SELECT json_extract(body, '$.title') FROM projects") == "shop"
