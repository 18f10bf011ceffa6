"""/ship's card and its commit, in real repositories."""

import shutil
import subprocess

import pytest
from msgspec.structs import replace

from tests.follower.fakes import Follower, until
from tests.follower.git_steps import act, edit
from tests.follower.ship_steps import labels, ship, tap
from tests.support.cluster import git, is_running, make_repository
from tests.support.shipping import add_hook, add_identity
from topicbus_follower.git import command, committing
from topicbus_follower.shipping import commit, risks
from topicbus_shared.journal import last_check

ON_MAIN, ON_NEW = "Commit to main", "Commit to a new branch"
KEY = "AKIA" + "Q7" * 8


def state(work):
    """Reads what a failed commit must leave as it was."""
    refs = git(work, "for-each-ref") + (work / ".git/HEAD").read_text()
    return refs, (work / ".git/index").read_bytes()


def committed(work):
    return git(work, "show", "--format=", "--name-status").split()


async def test_it_shows_the_commit_and_then_makes_it(work, tmp_path):
    async with Follower(tmp_path, checkpoints=True).running() as follower:
        await edit(follower, "1", b="new\n")
        tree = follower.parts.checkpointer.snapshots.latest_tree
        record = last_check.CheckRecord(True, "passed in 2 s", tree)
        await follower.db.write("errand.end", lambda tx: last_check.save(tx, record))
        before = state(work), git(work, "count-objects")
        card = await ship(follower)
        assert card.text == (
            "Commit 2 files on main? +2 −1\n• a +1 −1\n• b +1 (new)\n\n✅ The check passed in 2 s.\n\n"
            "New branch: edit-1\nReply with another message, or with “branch: NAME”:"
        )
        assert (card.code, labels(card)) == ("Edit 1", [ON_NEW, ON_MAIN, "Diff", "Cancel"])
        assert "-one\n+two" in (await tap(follower, card, "Diff")).text
        assert (state(work), git(work, "count-objects")) == before

        card = await act(follower, replace(card.on_reply, argument="\n#12 $(x) fixed \r\n\r\n--amend"))
        done = await tap(follower, card, ON_NEW)
        assert "on 12-x-fixed: #12 $(x) fixed\n\nThis repository has no remote" in done.text
        assert git(work, "log", "-1", "--format=%an|%B") == "Ada|#12 $(x) fixed\n\n--amend\n\n"
        assert git(work, "status", "--short", "--branch") == "## 12-x-fixed\n"
        assert "commit: #12" in git(work, "reflog", "-1")

        assert "nothing was committed" in (await tap(follower, card, ON_NEW)).text
        (work / "b").unlink()
        card = await ship(follower)
        assert (card.code, labels(card)[0]) == ("Remove b", "Commit")
        assert "but files have changed" in card.text


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ("echo three > a", "The files have changed"),
        ("git switch -qc other", "The branch has changed"),
        ("git commit -q --allow-empty -m other", "HEAD has moved"),
        ("git branch mine", "The name mine has been taken"),
    ],
)
async def test_a_card_that_is_out_of_date_commits_nothing(tmp_path, work, change, cause):
    async with Follower(tmp_path).running() as follower:
        card = await ship(follower, "Mine")
        subprocess.run(change, shell=True, cwd=work, check=True)
        before = state(work)
        fresh = await tap(follower, card, ON_NEW)
        assert fresh.text.startswith(f"⚠️ {cause} since that card, so nothing was committed.\n\nCommit 1 file")
        assert (fresh.code, state(work)) == ("Mine", before)


async def test_a_subdirectory_commits_only_its_own_files(work, tmp_path):
    sub = work / "sub"
    (sub / ".topicbus").mkdir(parents=True)
    for name in ("part", "hidden", "gone"):
        (sub / name).write_text("one\n")
    git(work, "add", "sub")
    git(work, "commit", "-qm", "sub")
    git(work, "update-index", "--assume-unchanged", "sub/hidden")
    for name in ("part", "hidden", ".topicbus/photo", ".topicbus/staged", "later", "-n *\n\udcff"):
        (sub / name).write_text("staged\n")
    git(work, "add", "a", "sub/part", "sub/.topicbus/staged")
    git(work, "add", "-N", "sub/later")
    (sub / "part").write_text("on disk\n")
    (sub / "gone").unlink()
    with (sub / "huge").open("wb") as file:
        file.truncate(11 * 2**20)

    async with Follower(tmp_path, "work/sub").running() as follower:
        card = await ship(follower, "Sub")
        assert "✅" in (await tap(follower, card, ON_MAIN)).text

    assert "• sub/-n *\\n\\udcff +1 (new)\n• sub/gone (deleted)" in card.text
    for note in (
        "one on disk replaces: sub/part\n",
        "over 10 MiB: sub/huge\n",
        "outside this workspace: a\n",
    ):
        assert note in card.text
    assert committed(work)[3:] == ["D", "sub/gone", "A", "sub/later", "M", "sub/part"]
    assert git(work, "show", "HEAD:sub/part") == "on disk\n"
    assert git(work, "status", "--short") == "M  a\n?? sub/.topicbus/\n?? sub/huge\n"


async def test_a_submodule_moves_and_a_nested_repository_is_left_out(tmp_path, work):
    make_repository(work / "module")
    git(work, "-c", "advice.addEmbeddedRepo=false", "add", "module")
    git(work, "commit", "-qm", "module")
    git(work / "module", "commit", "-q", "--allow-empty", "-m", "next")
    make_repository(work / "nested")
    async with Follower(tmp_path).running() as follower:
        card = await ship(follower)
        assert "• module (submodule)" in card.text and "of their own: nested/" in card.text
        await tap(follower, card, ON_MAIN)
        assert committed(work) == ["M", "a", "M", "module"]
        assert git(work, "status", "--short") == "?? nested/\n"


async def test_the_first_commit_and_a_detached_head(tmp_path, work):
    shutil.rmtree(work / ".git")
    git(work, "init", "-q", "-b", "main")
    add_identity(work)
    async with Follower(tmp_path).running() as follower:
        assert "on main: Add a" in (await tap(follower, await ship(follower), "Commit")).text
        assert git(work, "status", "--short") == ""

        git(work, "switch", "-q", "--detach")
        (work / "a").unlink()
        (work / "a").mkdir()
        (work / "a/b").touch()
        card = await ship(follower, "Folder")
        assert labels(card) == [ON_NEW, "Diff", "Cancel"]
        hook, before = add_hook(work / ".git", "pre-commit", "false"), state(work)
        failed = await tap(follower, card, ON_NEW)
        assert state(work) == before
        hook.unlink()
        await tap(follower, failed, "Try again")
        assert git(work, "status", "--short", "--branch") == "## folder\n"


async def test_a_worktree_has_the_repository_s_hooks_and_offers_a_merge(work, tmp_path):
    git(work, "worktree", "add", "-q", "../idea")
    add_hook(work / ".git", "commit-msg", 'echo Hooked > "$1"')
    (tmp_path / "idea/b").touch()
    async with Follower(tmp_path, "idea").running() as follower:
        done = await tap(follower, await ship(follower), "Commit")
    assert labels(done) == ["Merge…"]
    assert git(work, "log", "-1", "--format=%s", "idea") == "Hooked\n"
    assert (git(tmp_path / "idea", "status", "--short"), git(work, "status", "--short")) == ("", " M a\n")


async def test_a_merge_is_concluded_whole_but_never_with_conflict_markers(tmp_path, work):
    script = """
        mkdir sub; echo 1 | tee sub/b gone; git add -A; git commit -qm base; git switch -qc other
        echo theirs | tee a new gone; git add -A; git commit -qm theirs; git switch -q main
        echo ours > a; git rm -q gone; git commit -qam ours; git merge other || git add a
    """
    subprocess.run(["sh", "-ec", script], cwd=work, capture_output=True, check=True)
    async with Follower(tmp_path, "work/sub").running() as follower:
        refused = await ship(follower)
        assert refused.text.startswith("A merge is in progress, with conflicts in a.")
        assert "Resolve them" in refused.buttons[0].prompt

        (work / "a").write_text("both\n")
        git(work, "add", "a")
        (work / "gone").unlink()
        card = await tap(follower, refused, "Try again")
        assert "taken as on disk: gone" in card.text and labels(card)[0] == "Commit"
        hook, before = add_hook(work / ".git", "pre-commit", "false"), state(work)
        failed = await tap(follower, card, "Commit")
        assert state(work) == before and (work / ".git/MERGE_HEAD").exists()
        hook.unlink()
        assert "✅" in (await tap(follower, failed, "Try again")).text

    assert git(work, "diff", "--name-status", "other", "main").split() == ["M", "a", "D", "gone"]
    assert git(work, "rev-parse", "main^2") == git(work, "rev-parse", "other")
    assert git(work, "status", "--short") == "" and not (work / ".git/MERGE_HEAD").exists()


async def test_a_reply_names_the_branch_or_changes_the_message_and_keeps_the_other(tmp_path, work):
    async def reply(card, text):
        return await act(follower, replace(card.on_reply, argument=f"{card.on_reply.argument}\n{text}"))

    async with Follower(tmp_path).running() as follower:
        card = await ship(follower, "Mine")
        for name, words in (("a..b", "allows no"), ("-f", "allows no"), ("main/x", "main exists")):
            card = await reply(card, f"branch: {name}")
            assert words in card.text and card.code == "Mine"
        card = await reply(await reply(card, "Branch: fix/login"), "„Fix it“")
        assert "on fix/login: Fix it" in (await tap(follower, card, ON_NEW)).text


async def test_edits_that_a_hook_has_set_aside_come_back(tmp_path, work):
    (work / "sub").mkdir()
    (work / "sub/b").write_text("new\n")
    # As pre-commit does with what is unstaged, if it is ended before it has put that back.
    add_hook(work / ".git", "pre-commit", "git checkout -- .; echo formatted > sub/b; kill $$")
    async with Follower(tmp_path, "work/sub").running() as follower:
        card = await tap(follower, await ship(follower), ON_NEW)
    assert "hook failed. It changed sub/b, so trying again" in card.text
    assert [(work / name).read_text() for name in ("a", "sub/b")] == ["two\n", "formatted\n"]


async def test_a_long_list_is_attached_whole_and_warnings_hold_no_value(tmp_path, work, monkeypatch):
    monkeypatch.setattr(risks, "LARGE_BYTES", 1000)
    for number in range(30):
        (work / f"file{number}").touch()
    (work / "a").write_text(f"one\n++ b/other\nkey = {KEY}\n")
    (work / ".env").touch()
    (work / "video").write_bytes(bytes(2000))
    async with Follower(tmp_path).running() as follower:
        card = await ship(follower)
        assert "…and 21 more, in ship.txt" in card.text and card.file_text.count("•") == 33
        for warning in ("Likely secret: a, line 3 (AWS key)", "holds secrets: .env", "Large file: video"):
            assert warning in card.text
        assert KEY not in repr(card)


@pytest.mark.parametrize("version", ["2.39", "2.34"])
async def test_a_failed_hook_changes_nothing_and_shows_why(tmp_path, work, monkeypatch, version):
    git_text = committing.git_text

    async def with_version(cwd, *arguments):
        return version if arguments == ("version",) and version < "2.36" else await git_text(cwd, *arguments)

    monkeypatch.setattr(committing, "git_text", with_version)
    git(work, "config", "core.hooksPath", ".git/mine/hooks")
    (work / ".git/mine").mkdir()
    script = f"seq 99; git branch --show-current; git diff --cached --name-only; echo {KEY}; read x; exit 1"
    add_hook(work / ".git/mine", "pre-commit", script)
    before = state(work)
    async with Follower(tmp_path).running() as follower:
        card = await tap(follower, await ship(follower, "Mine"), ON_NEW)
        assert card.text == "❌ Nothing was committed: the pre-commit hook failed."
        assert card.code.endswith("99\nmine\na\n<AWS key>") and card.file_text.startswith("1\n2\n")
        assert card.code[1:] in card.buttons[0].prompt
        assert state(work) == before


async def test_what_a_hook_stages_is_shown_before_it_is_committed(tmp_path, work):
    add_hook(work / ".git", "pre-commit", "echo $$ > stamp; git add stamp")
    before = state(work)
    async with Follower(tmp_path).running() as follower:
        card = await tap(follower, await ship(follower, "Mine"), ON_MAIN)
        assert "hook changed the files, so nothing was committed" in card.text and "• stamp" in card.text
        assert state(work) == before

        # The hook would stamp again for ever, so the tree that it has made is committed as it is.
        assert "✅" in (await tap(follower, card, ON_MAIN)).text
        assert committed(work) == ["M", "a", "A", "stamp"]
        assert git(work, "status", "--short") == ""


async def test_what_other_hooks_do_is_told(tmp_path, work):
    add_hook(work / ".git", "pre-commit", "echo formatted > a")
    add_hook(work / ".git", "commit-msg", 'grep ^fix: "$1" && printf "\\nBy: $GIT_AUTHOR_NAME" >> "$1"')
    add_hook(work / ".git", "post-commit", "echo no network; false")
    (work / "a").write_text("formatted\n")
    async with Follower(tmp_path).running() as follower:
        refused = await tap(follower, await ship(follower, "Mine"), ON_MAIN)
        assert "commit-msg hook failed. Reply with another message." in refused.text

        (work / "a").write_text("two\n")
        card = await act(follower, replace(refused.on_reply, argument="\nfix: mine"))
        done = await tap(follower, card, ON_MAIN)
        for remark in (
            "message to:\nfix: mine\n\nBy: Ada",
            "post-commit hook failed",
            "and not committed: a",
        ):
            assert remark in done.text
        assert (done.code, git(work, "show", "HEAD:a")) == ("no network", "two\n")


async def test_a_hook_that_passes_a_limit_is_ended(tmp_path, work, monkeypatch):
    add_hook(work / ".git", "pre-commit", "echo $$ > .git/new; mv .git/new .git/pid; exec sleep 600")
    monkeypatch.setattr(command, "_size", lambda file: 2**30 * (work / ".git/pid").exists())
    before = state(work)
    async with Follower(tmp_path).running() as follower:
        card = await tap(follower, await ship(follower), ON_NEW)
        assert "took too long" in card.text and state(work) == before
        await until(lambda: not is_running(int((work / ".git/pid").read_text())), "the hook to end")


async def test_each_obstacle_is_named_and_can_be_tried_again(work, tmp_path, monkeypatch):
    monkeypatch.setattr(commit, "_LOCK_PAUSE_S", 0)
    async with Follower(tmp_path).running() as follower:
        card, before = await ship(follower, "Mine"), state(work)

        await follower.hold("1")
        assert "at work" in (await ship(follower)).text
        assert "at work" in (card := await tap(follower, card, ON_NEW)).text
        follower.runner.released.set()
        await follower.leader.ending("1")

        follower.host.refusal = "At the desk."
        assert (card := await tap(follower, card, "Try again")).text == "At the desk."
        follower.host.refusal = ""

        (work / ".git/index.lock").touch()
        assert (card := await tap(follower, card, "Try again")).code == str(work / ".git/index.lock")
        (work / ".git/index.lock").unlink()

        git(work, "config", "user.name", "")
        assert "who you are" in (card := await tap(follower, card, "Try again")).text
        git(work, "config", "user.name", "Ada")

        gpg = add_hook(tmp_path, "gpg", f'echo "$@" > {tmp_path}/asked; exit 2')
        git(work, "config", "gpg.program", str(gpg))
        git(work, "config", "commit.gpgSign", "yes")
        assert "could not sign" in (card := await tap(follower, card, "Try again")).text
        assert (tmp_path / "asked").read_text().startswith("--pinentry-mode error ")
        git(work, "config", "commit.gpgSign", "no")

        assert state(work) == before
        assert "on mine: Mine" in (await tap(follower, card, "Try again")).text


async def test_outside_a_repository_there_is_nothing_to_ship(tmp_path):
    async with Follower(tmp_path).running() as follower:
        assert "not in a git repository" in (await ship(follower)).text
