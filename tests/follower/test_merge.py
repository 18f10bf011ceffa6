"""/merge, between followers of a real repository and of its worktree."""

import asyncio
import contextlib
import os
import re
import subprocess

import pytest

from tests.follower.fakes import Follower, until
from tests.follower.git_steps import act, shell
from tests.support.cluster import git
from tests.support.shipping import add_hook
from topicbus_follower import merge_gate
from topicbus_follower.desk.files import DeskFiles
from topicbus_follower.facts import read_git_facts
from topicbus_follower.git import checkout_lock, worktrees
from topicbus_protocol.items import BranchMerged, GitAction, GitFacts, Prompt
from topicbus_shared.base.files import Lock

MERGE = GitAction("merge")


@pytest.fixture
def tree(tmp_path, repository):
    """The follower of the worktree `idea`, which has one commit that changes `a` and adds `sub/new`."""
    git(repository, "config", "user.name", "Ada")
    git(repository, "config", "user.email", "ada@example.com")
    path, _ = asyncio.run(worktrees.add(repository, "idea"))
    commit(path, "Add an idea", {"a": "two\n", "sub/new": "new\n"})
    return Follower(tmp_path, "work.worktrees/idea", may_unbranch=True)


def commit(directory, subject, files):
    for name, text in files.items():
        (directory / name).parent.mkdir(exist_ok=True)
        (directory / name).write_text(text)
    git(directory, "add", "--force", *files)
    git(directory, "commit", "-qm", subject)


def state(repository):
    files = [file for file in repository.rglob("*") if file.is_file() and ".git" not in file.parts]
    asked = [("rev-parse", "main"), ("ls-files", "--stage")]
    litter = [each for pattern in ("*.lock", "topicbus-merge*") for each in repository.rglob(pattern)]
    return {file: file.read_bytes() for file in files}, [git(repository, *each) for each in asked], litter


def button(card, label):
    [found] = [each for each in card.buttons if each.label == label]
    return found


async def tap(follower, card, label):
    return await act(follower, button(card, label).action)


async def merge(follower):
    return await tap(follower, await act(follower, MERGE), "Merge")


async def test_a_merge_shows_its_commits_and_keeps_the_parent_s_other_work(tree, repository):
    async with tree.running():
        for name in ("staged", "untracked", "released"):
            (repository / name).write_text(name)
        git(repository, "add", "staged")
        card = await act(tree, MERGE)
        assert card.text == "Merge idea into main?\n1 commit, 2 files changed, +2 −1: a, sub/new"
        assert card.code.endswith(" Add an idea") and (repository / "a").read_text() == "one\n"

        done = await tap(tree, card, "Merge")

        assert done.text == "✅ Merged idea into main.\n1 commit, 2 files changed, +2 −1: a, sub/new"
        assert git(repository, "rev-parse", "main") == git(repository, "rev-parse", "idea")
        assert git(repository, "diff-files") == "" and state(repository)[2] == []
        assert (
            git(repository, "status", "--porcelain", "--ignored") == "A  staged\n?? untracked\n!! released\n"
        )
        assert button(done, "Remove the worktree…").action == GitAction("unbranch")
        assert "main already has every commit of idea" in (await tap(tree, card, "Merge")).text
        assert [each.checkout for each in tree.leader.received(BranchMerged)] == [str(repository)]


async def test_a_merge_commit_has_the_user_s_identity_and_hooks(tree, repository):
    async with tree.running():
        commit(repository, "Move on", {"b": "b\n"})
        log = repository.parent / "hooks"
        add_hook(
            repository / ".git",
            "pre-merge-commit",
            f"echo $(git diff --cached --name-only) $(cat a b) >> {log}",
        )
        add_hook(repository / ".git", "commit-msg", 'printf "\\nReviewed: yes\\n" >> "$1"')
        add_hook(
            repository / ".git",
            "post-merge",
            f"echo $PWD $(git diff --name-only ORIG_HEAD) >> {log}; echo oh; exit 1",
        )

        done = await merge(tree)

        assert done.text.startswith("✅ Merged") and done.text.endswith("the post-merge hook failed.")
        assert done.code == "oh" and log.read_text() == f"a sub/new two b\n{repository} a sub/new\n"
        shown = git(repository, "log", "-1", "--format=%an %B")
        assert shown == "Ada Merge branch 'idea' into main\n\nReviewed: yes\n\n"
        assert git(repository, "rev-parse", "main^2") == git(repository, "rev-parse", "idea")
        assert [git(each, "status", "--porcelain", "--ignored") for each in (repository, tree.path)] == [
            "",
            "",
        ]


async def test_a_hook_finds_the_parent_s_dependencies_and_its_output_loses_secrets(tree, repository):
    async with tree.running():
        commit(repository, "Move on", {".gitignore": "node_modules/\nbuild/\n"})
        for folder in ("node_modules", "build"):
            (repository / folder).mkdir()
            (repository / folder / "tool").write_text(f"{folder} AKIA{'Q7' * 8}\n")
        add_hook(repository / ".git", "pre-merge-commit", "cat */tool; exit 1")
        before = state(repository)

        assert (await merge(tree)).code == "node_modules <AWS key>"
        assert state(repository) == before


@pytest.mark.parametrize("hook", ["pre-merge-commit", "reference-transaction"])
async def test_a_hook_that_refuses_changes_nothing_and_cannot_prompt(tree, repository, hook):
    async with tree.running():
        commit(repository, "Move on", {"b": "b\n"})
        add_hook(repository / ".git", hook, "read answer < /dev/tty || { echo no terminal >&2; exit 1; }")
        before = state(repository)

        refused = await merge(tree)

        assert refused.text.startswith("Nothing was merged") and "no terminal" in refused.text + refused.code
        assert state(repository) == before
        (repository / ".git/hooks" / hook).unlink()
        assert (await tap(tree, refused, "Try again")).text.startswith("✅ Merged")


async def test_a_card_merges_only_what_it_showed(tree, repository):
    async with tree.running():
        card = await act(tree, MERGE)
        commit(tree.path, "Slip one in", {"c": "c\n"})
        before = state(repository)

        again = await tap(tree, card, "Merge")

        assert "nothing was merged yet" in again.text and "Slip one in" in again.code
        assert state(repository) == before


async def test_uncommitted_work_is_committed_first_or_left_out(tree, repository):
    async with tree.running():
        (tree.path / "draft").write_text("draft")
        asked = await act(tree, MERGE)
        assert asked.text.endswith("idea has 1 uncommitted file: draft")
        assert button(asked, "Commit…").action == GitAction("ship")

        card = await tap(tree, asked, "Merge without them…")
        done = await tap(tree, card, "Merge")

        assert (
            "Left out, as uncommitted: draft" in card.text and done.text.startswith("✅") and not done.buttons
        )
        assert (tree.path / "draft").exists() and not (repository / "draft").exists()


async def test_a_conflict_changes_nothing_and_the_agent_can_resolve_it(tree, repository):
    async with tree.running():
        commit(repository, "Disagree", {"a": "three\n"})
        before = state(repository)

        card = await act(tree, MERGE)

        assert card.text.startswith("⚠️ Nothing was merged: idea conflicts with main in a.\n")
        assert state(repository) == before and git(tree.path, "status", "--porcelain") == ""
        start, add, conclude = re.findall("`(.+?)`", button(card, "Ask the agent").prompt)
        await shell(tree, "1", f"{start} || true; echo both > a; {add} a; {conclude}")
        assert (await merge(tree)).text.startswith("✅") and (repository / "a").read_text() == "both\n"


@pytest.mark.parametrize(
    ("resolve", "result"), [("echo both > a", "both\n"), ("git checkout HEAD a", "two\n")]
)
async def test_a_conflict_that_the_agent_resolves_and_does_not_commit_gets_through(
    tree, repository, resolve, result
):
    async with tree.running():
        commit(repository, "Disagree", {"a": "three\n"})
        await shell(tree, "1", f"git merge main || true; {resolve}")

        card = await tap(tree, await act(tree, MERGE), "Commit…")
        assert (
            card.text.startswith("This concludes the merge") and card.code == "Merge branch 'main' into idea"
        )
        committed = await tap(tree, card, "Commit")

        assert git(tree.path, "status", "--porcelain") == ""
        assert git(tree.path, "rev-parse", "HEAD^2") == git(repository, "rev-parse", "main")
        assert (await tap(tree, await tap(tree, committed, "Merge…"), "Merge")).text.startswith("✅")
        assert (repository / "a").read_text() == result


@pytest.mark.parametrize(
    ("script", "named"),
    [
        ("echo mine > a", ": a. Commit or move"),
        ("echo mine > a; git add a; echo one > a", ": a. Commit or move"),
        ("git update-index --assume-unchanged a; echo mine > a", ": a. Commit or move"),
        ("mkdir sub; echo mine > sub/new; echo sub >> .git/info/exclude", ": sub/new. Commit or move"),
        ("mkdir sub; echo new > sub/new", ": sub/new. Commit or move"),
        ("echo mine > sub", ": sub. Commit or move"),
        ("mkdir -p sub/new; echo mine > sub/new/deep", ": sub/new/deep. Commit or move"),
        ("touch .git/index.lock", "Another git is at work"),
        ("touch .git/refs/heads/main.lock", "main.lock"),
        ("git rev-parse HEAD > .git/MERGE_HEAD", "in the middle of a merge"),
    ],
)
async def test_nothing_of_the_parent_s_is_lost(tree, repository, script, named):
    async with tree.running():
        card = await act(tree, MERGE)
        await asyncio.to_thread(subprocess.run, ["sh", "-ec", script], cwd=repository, check=True)
        before = state(repository)

        refused = await tap(tree, card, "Merge")

        assert refused.text.startswith("Nothing was merged.") and named in refused.text
        assert state(repository) == before


async def test_renames_links_modes_and_submodules_land_as_git_would_land_them(tree, repository):
    async with tree.running():
        script = "git mv a b; mkdir a; ln -s ../b a/link; chmod +x sub/new; git add -A"
        await shell(
            tree, "1", f"{script}; git init -q lib; git -C lib commit -qm x --allow-empty; git add lib"
        )
        git(tree.path, "commit", "-qm", "Reshape")

        assert (await merge(tree)).text.startswith("✅")

        assert (
            git(repository, "status", "--porcelain") == "" and (repository / "a/link").read_text() == "two\n"
        )
        assert os.access(repository / "sub/new", os.X_OK)


async def test_with_another_branch_checked_out_only_the_parent_s_branch_moves(tree, repository):
    async with tree.running():
        git(repository, "switch", "-qc", "other")
        card = await act(tree, MERGE)
        assert card.text.startswith("Merge idea into main?") and "only the branch moves" in card.text

        await tap(tree, card, "Merge")

        assert git(repository, "show", "main:a") == "two\n" and (repository / "a").read_text() == "one\n"
        assert git(repository, "status", "--porcelain") == ""


async def test_the_parent_is_the_worktree_that_it_was_made_from_or_else_the_main_checkout(tmp_path, tree):
    async with tree.running():
        path, _ = await worktrees.add(tree.path, "detail")
        commit(path, "Add a detail", {"c": "c\n"})
        async with Follower(tmp_path, "work.worktrees/detail").running() as child:
            assert (await merge(child)).text.startswith("✅ Merged detail into idea.")
            assert (tree.path / "c").exists()
            (checkout_lock.git_directory(path) / "topicbus-parent").unlink()

            assert (await act(child, MERGE)).text.startswith("Merge detail into main?")


async def test_what_cannot_be_merged_gets_a_clear_reply(tmp_path, tree, repository):
    async with tree.running():
        for directory, words in (("work", "not a worktree"), ("plain", "not in a git repository")):
            async with Follower(tmp_path, directory).running() as other:
                assert words in (await act(other, MERGE)).text
        assert "takes no name" in (await act(tree, GitAction("merge", "develop"))).text
        commit(repository, "Move on", {"b": "b\n"})
        git(repository, "config", "merge.ff", "only")
        assert "allows no merge commit" in (await act(tree, MERGE)).text
        git(repository, "-c", "sequence.editor=echo break >", "rebase", "-qi", "HEAD~")
        assert "main is being rebased" in (await act(tree, MERGE)).text
        git(tree.path, "switch", "-q", "--detach")
        assert "its HEAD is detached" in (await act(tree, MERGE)).text


async def test_no_file_changes_under_the_parent_s_turn_or_desk_and_its_agent_is_told(
    tmp_path, tree, monkeypatch
):
    async with tree.running():
        monkeypatch.setattr(merge_gate, "_WAIT_S", 0)
        async with Follower(tmp_path).running() as parent:
            await parent.hold("1")
            refused = await merge(tree)
            assert "A turn, a check or another merge is running" in refused.text
            parent.runner.released.set()
            await parent.leader.ending("1")
            monkeypatch.setattr(merge_gate, "_WAIT_S", 30)
            desk = Lock(DeskFiles(parent.state_directory).lock_file)
            assert desk.try_acquire()
            assert "The session of work is at the desk" in (await tap(tree, refused, "Try again")).text
            assert (parent.path / "a").read_text() == "one\n"
            desk.release()

            await tap(tree, refused, "Try again")
            await parent.ask("2", "next")
            await parent.ask("3", "again")

        assert parent.runner.heard[1].startswith(
            "next\n\n[The user merged the branch idea into main: 1 commit"
        )
        assert parent.runner.heard[2] == "again"


async def test_the_parent_s_prompt_waits_for_a_merge(tmp_path, repository):
    async with (
        Follower(tmp_path, checkpoints=True).running() as parent,
        contextlib.AsyncExitStack() as merging,
    ):
        await merging.enter_async_context(merge_gate.keep_others_out(parent.home, repository))
        await parent.leader.deliver(Prompt("1", "hello"))
        await until(lambda: parent.turns.is_agent_in_use, "the turn loop to reach the gate")
        await read_git_facts(repository)  # A turn's snapshot would take about as long.
        assert parent.runner.heard == []

        await merging.aclose()

        await parent.leader.ending("1")


async def test_the_facts_of_a_checkout_are_read_afresh(tmp_path, tree, repository):
    async with tree.running():
        commit(repository, "Disagree", {"a": "three\n"})
        await shell(tree, "1", "git merge main || true; echo > 'with space'")

        facts = await read_git_facts(tree.path)

        assert facts == GitFacts("idea", facts.commit, "main", 1, 1, 2, 1, "a, with space")
        git(repository, "branch", "-q", "--set-upstream-to=idea")
        assert (await read_git_facts(repository)).compared_to == "idea"
        git(repository, "switch", "-q", "--detach")
        assert await read_git_facts(repository) == GitFacts(commit=git(repository, "rev-parse", "HEAD")[:7])
        assert await read_git_facts(tmp_path) is None
        (repository / ".git/index").write_text("broken")
        assert "git status failed" in (await read_git_facts(repository)).failure
