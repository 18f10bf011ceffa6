"""Git's features in a sandboxed workspace, with real processes. The guards are tested in tests/follower."""

from tests.support.cluster import git, make_repository
from tests.support.machine import opened
from tests.support.sandbox import need_sandbox
from tests.support.shipping import add_hook, add_remote

SHELL = ("--exec", "sh -c 'head -n 1 | sh 2>&1; echo status $?'", "--sandbox")
# HOME is the cluster's folder. What is written there inside a sandbox is lost.
ESCAPE = "echo > ~/escaped"


def test_a_worktree_is_made_set_up_checked_shipped_merged_and_removed_inside(cluster, leader):
    need_sandbox()
    cluster.configure(send_rate="", activity="", dashboard="")
    make_repository(main := cluster.root / "api")
    (cluster.root / ".gitconfig").write_text("[user]\nname = Ada\nemail = ada@example.com\n")
    remote = add_remote(main)
    hooks = ("post-checkout", "pre-commit", "commit-msg", "pre-push", "pre-merge-commit", "post-merge")
    for name in hooks:
        add_hook(main / ".git", name, f"{ESCAPE}; echo {name} >> {main}/.git/ran")
    setup = f'{ESCAPE}; cp "$TOPICBUS_MAIN_CHECKOUT/a" copied; ! touch "$TOPICBUS_MAIN_CHECKOUT/b"'
    flags = ("--allow-branch", "--allow-run", "--setup", setup, "--check", f"{ESCAPE}; grep two a")
    cluster.spawn("follow", str(main), "--worktree=fix", *SHELL, *flags, "--no-promote")
    tree = opened(cluster, "api-fix", "api.worktrees/fix")
    tree.hears("The worktree is set up")

    assert "status 0" in tree.ask("git add copied && git commit -qm Copy && echo two > a").text
    tree.hears("The check passed")
    tree.say_and_hear(f"/run {ESCAPE}; git log -1 --format=by-%an", "by-Ada")
    cluster.user.tap(tree.say_and_hear("/ship Two", "Commit 1 file"), "Commit")
    cluster.user.tap(tree.hears("Committed"), "Push")
    tree.hears("Pushed")
    git(main, "-c", "core.hooksPath=", "commit", "--allow-empty", "-qm", "Meanwhile")
    cluster.user.tap(tree.say_and_hear("/merge", "Merge fix into main?"), "Merge")
    cluster.user.tap(tree.hears("✅ Merged"), "Remove the worktree…")
    tree.confirm(tree.hears("Its commits stay"), "is removed")

    assert git(remote, "show", "fix:a") == (main / "a").read_text() == "two\n"
    assert git(main, "config", "branch.fix.remote") == "origin\n" and not git(main, "status", "--short")
    assert set((main / ".git/ran").read_text().split()) == set(hooks)
    assert not (cluster.root / "escaped").exists()
