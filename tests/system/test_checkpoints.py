"""Checkpoints, /diff and /undo, in real repositories."""

import os
import shutil
import signal

import pytest

from tests.support.cluster import git, make_repository, wait_for


def undo(workspace):
    return workspace.confirm(workspace.say_and_hear("/undo", "Take back"), "Undone")


def test_a_turn_is_recorded_without_touching_head_the_index_or_the_stash(repo):
    (repo.path / "b").write_text("staged\n")
    git(repo.path, "add", "b")
    (repo.path / "mine").write_text("untracked\n")
    before = (
        (repo.path / ".git/index").read_bytes(),
        git(repo.path, "log", "--all"),
        git(repo.path, "stash", "list"),
    )

    assert (
        repo.ask("sh echo two > a; printf 'x\\ny\\n' > new").text == "done\n\n2 files changed, +3 −1: a, new"
    )
    assert (
        (repo.path / ".git/index").read_bytes(),
        git(repo.path, "log", "--all"),
        git(repo.path, "stash", "list"),
    ) == before
    assert git(repo.path, "for-each-ref", "refs/topicbus") == git(repo.path, "fsck", "--unreachable") == ""
    assert [each["type"] for each in repo.ask("sh touch README.md").entities] == ["code"], (
        "or it would be a link"
    )
    repo.ask("sh rm README.md; echo one > a; rm new")
    repo.ask("sh echo two > a")
    assert repo.ask("nothing").text == "echo: nothing"
    assert "-one\n+two" in repo.say_and_hear("/diff", "The last turn changed no file").text


def test_the_session_s_diff_spans_turns_and_a_long_one_is_attached(cluster, repo):
    repo.ask("sh echo two > a")
    repo.ask("sh seq 5000 > long")

    assert "2 files changed, +5,001 −1" in repo.say_and_hear("/diff session", "Since this session began").text
    patch, page = [each for each in repo.messages if each.attachment]
    assert (patch.attachment.name, page.attachment.name) == ("changes.patch", "changes.html")
    assert b'data-n="5000"><code>5000</code>' in cluster.sim.file_data(page)
    (cluster.root / "changes.patch").write_bytes(cluster.sim.file_data(patch))
    git(repo.path, "apply", "--check", "--reverse", str(cluster.root / "changes.patch"))
    repo.say_and_hear("/new", "New session")
    repo.say_and_hear("/diff session", "no turn with a checkpoint")


def test_an_answer_s_buttons_show_and_undo_its_turn_after_later_ones(cluster, repo):
    first = repo.ask("sh echo two > a")
    repo.ask("sh echo new > c")
    assert [[key["text"] for key in row] for row in first.keyboard] == [["Diff", "Undo", "Ship"]]
    assert repo.ask("nothing").buttons == []

    cluster.tap(first, "Diff")
    repo.hears("-one\n+two")
    cluster.tap(first, "Undo")
    cluster.tap(repo.hears("Take back the turn “sh echo two > a”?"), "Confirm")
    repo.hears("Undone: a.")
    assert [(repo.path / name).read_text() for name in "ac"] == ["one\n", "new\n"]


def test_buttons_come_with_a_rich_or_attached_answer_and_outlast_retry(cluster):
    cluster.configure(rich_messages=True)
    cluster.lead()
    make_repository(cluster.root / "api")
    api, row = cluster.follow("api", "--exec", "sh"), ["Diff", "Undo", "Ship"]

    rich = api.ask("touch rich; seq 3000")
    assert len(rich.text) > 4096 and rich.buttons == row
    api.say("touch attached; seq 9000")
    assert api.hears("Here is the whole answer").buttons == row
    failure = api.ask("touch failed; exit 1")
    assert failure.buttons == ["Retry", *row]
    cluster.tap(failure, "Retry")
    assert api.hears("Queued to run again").buttons == row


def test_undo_takes_back_only_its_turn_tells_the_agent_and_can_be_taken_back(repo):
    repo.ask("sh rm a; mkdir -p d/e; echo new > 'd/e/ü *'; ln -s b link")
    (repo.path / "b").write_text("my own edit\n")
    question = repo.say_and_hear("/undo", "Take back")
    assert not (repo.path / "a").exists()

    undone = repo.confirm(question, "Undone")
    assert git(repo.path, "status", "--porcelain") == " M b\n" and not (repo.path / "d").exists()
    repo.ask("next")
    repo.ask("and then")
    assert "/undo" in repo.started[-2] and "d/e/ü *" in repo.started[-2] and repo.started[-1] == "and then"
    repo.process.kill()
    repo.start().cluster.user.tap(undone, "Take the undo back")
    repo.hears("The undo is taken back")
    assert (repo.path / "d/e/ü *").read_text() == "new\n" and (repo.path / "link").is_symlink()
    assert not (repo.path / "a").exists()


def test_undo_refuses_by_name_a_file_edited_since_also_after_asking(repo):
    repo.ask("sh echo two > a; echo two > b")
    question = repo.say_and_hear("/undo", "Take back")
    (repo.path / "b").write_text("mine\n")

    assert repo.confirm(question, "Nothing was undone").text.endswith("Edited since that turn: b.")
    assert (repo.path / "a").read_text() == "two\n"


def test_a_stale_confirmation_or_a_running_turn_undoes_nothing(repo):
    repo.ask("sh echo two > a")
    question = repo.say_and_hear("/undo", "Take back")
    repo.ask("sh echo two > b")
    repo.confirm(question, "a later turn")
    repo.hold()

    repo.say_and_hear("/undo", "The agent is at work")
    assert git(repo.path, "status", "--porcelain") == " M a\n M b\n"


def test_undo_spares_files_that_git_only_began_or_ceased_to_see(repo):
    (repo.path / ".gitignore").write_text("secret\n")
    for name in ("secret", "notes"):
        (repo.path / name).write_text("mine\n")
    repo.ask("sh echo notes > .gitignore")

    undo(repo)
    assert [(repo.path / name).read_text() for name in (".gitignore", "secret", "notes")] == [
        "secret\n",
        "mine\n",
        "mine\n",
    ]


@pytest.mark.parametrize(
    ("turn", "kept"),
    [
        ("mv config settings", "settings/secret"),
        ("echo '!secret' > config/.gitignore", "config/secret"),
        ("rm -rf nested/.git", "nested/secret"),
        ("echo mine > large", "large"),
        ("mv config/secret renamed", "renamed"),
    ],
)
def test_undo_deletes_nothing_that_was_there_unseen(repo, turn, kept):
    (repo.path / "config").mkdir()
    git(repo.path, "init", "-q", "nested")
    for name, text in {
        ".gitignore": "/config/secret\n",
        "config/app": "",
        "config/secret": "mine\n",
        "nested/secret": "mine\n",
    }.items():
        (repo.path / name).write_text(text)
    (repo.path / "large").write_bytes(bytes(11 * 2**20))
    repo.ask(f"sh {turn}")

    undo(repo)
    assert (repo.path / kept).read_text() == "mine\n" and (repo.path / "config/app").exists()


def test_undo_keeps_a_file_private_and_an_empty_directory_there(repo):
    (repo.path / "a").chmod(0o600)
    (repo.path / "key").touch(mode=0o600)
    (repo.path / "logs/old").mkdir(parents=True)
    repo.ask("sh echo two > a; chmod u+x a; rm key; mv b logs/old/new")

    undo(repo)
    assert [(repo.path / name).stat().st_mode & 0o777 for name in ("a", "key")] == [0o600] * 2
    assert list((repo.path / "logs/old").iterdir()) == []


def test_undo_never_replaces_a_directory_that_holds_the_user_s_file(repo):
    repo.ask("sh rm a; mkdir a; touch a/theirs")
    (repo.path / "a/mine").touch()
    repo.say_and_hear("/undo", "In the way of a: a/mine.")

    (repo.path / "a/mine").unlink()
    undo(repo)
    assert (repo.path / "a").read_text() == "one\n"


def test_an_interrupted_turn_can_be_undone_with_a_warning(repo):
    repo.hold()
    (repo.path / "a").write_text("half done\n")
    repo.process.kill()
    repo.start().hears("interrupted")

    repo.confirm(repo.say_and_hear("/undo", "includes any edits made since"), "Undone")
    assert (repo.path / "a").read_text() == "one\n"


def test_a_workspace_in_a_subdirectory_of_an_unborn_repository_sees_only_itself(cluster, leader):
    git(cluster.root, "init", "-q", "mono")
    part = cluster.follow("part", directory="mono/part")
    part.ask("sh rm started.jsonl")

    assert part.ask("sh echo x > in; echo x > ../out; rm started.jsonl").text.endswith(
        "1 file changed, +1 −0: in"
    )
    undo(part)
    assert not (part.path / "in").exists() and (part.path.parent / "out").exists()


@pytest.mark.parametrize("fault", ["sleep 60", "echo broken >&2; exit 128"])
def test_a_slow_or_failing_git_costs_no_turn(cluster, leader, tmp_path, fault):
    (tmp_path / "git").write_text(
        f'#!/bin/sh\ncase "$*" in *" status "*) {fault};; esac\nexec {shutil.which("git")} "$@"\n'
    )
    (tmp_path / "git").chmod(0o755)
    make_repository(cluster.root / "api")
    api = cluster.workspace("api").start(PATH=f"{tmp_path}:{cluster.env['PATH']}")

    assert api.ask("sh echo two > a").text == "done"
    api.say_and_hear("/diff", "has no checkpoint")


def test_a_directory_without_git_has_no_checkpoints_and_no_branches(api):
    assert api.ask("sh touch a").text == "done"
    api.say_and_hear("/undo", "not in a git repository")
    api.say_and_hear("/branch x", "not in a git repository, so it can have no worktree")


def test_ctrl_c_during_an_undo_lets_it_finish(cluster, repo):
    # The filter holds the undo up while it writes the files.
    git(
        repo.path,
        "config",
        "filter.slow.smudge",
        "touch ../writing; until test -e ../go; do sleep 0.02; done; cat",
    )
    (repo.path / ".git/info/attributes").write_text("b filter=slow\n")
    repo.ask("sh echo two > a; echo two > b")
    cluster.user.tap(repo.say_and_hear("/undo", "Take back"), "Confirm")
    wait_for((cluster.root / "writing").exists)

    os.killpg(repo.process.pid, signal.SIGINT)
    assert git(repo.path, "status", "--porcelain") == " M a\n M b\n"
    (cluster.root / "go").touch()
    repo.hears("Undone: a, b.")
    assert git(repo.path, "status", "--porcelain", "--ignored") == "!! started.jsonl\n"


def test_an_undo_that_is_killed_half_way_says_so_and_is_finished_before_the_next_prompt(cluster, leader):
    make_repository(cluster.root / "api", b="one\n", c="one\n")
    api = cluster.workspace("api").start(TOPICBUS_CRASH_AT="undo.replace:after")
    api.ask("sh echo two | tee a b c")
    api.confirm(api.say_and_hear("/undo", "Take back"), "died during the undo")
    assert [(api.path / name).read_text() for name in "abc"] == ["one\n", "two\n", "two\n"]
    assert git(api.path, "status", "--porcelain") == " M b\n M c\n"

    (api.path / "c").write_text("mine\n")
    api.say("sh cp b seen")
    assert api.start().hears("Undone: a, b.").text.endswith("since they were edited meanwhile: c")
    api.hears("1 file changed, +1 −0: seen")
    assert [(api.path / name).read_text() for name in ("seen", "c")] == ["one\n", "mine\n"]
    assert not list(api.path.glob(".topicbus*"))


def test_a_long_question_is_shown_whole_before_its_buttons(repo):
    repo.ask(f"sh for n in $(seq 10); do echo $n > {'old' * 40}$n; touch {'log' * 40}$n.session; done")
    repo.ask(f"sh rm old* log*; for n in $(seq 10); do touch {'new' * 40}$n; done; git add -A")
    repo.ask("sh for f in new*; do touch $f.session; done")

    last = repo.say_and_hear("/undo", "stay staged")
    assert last.text.endswith("and 5 more") and last.buttons == ["Confirm", "Cancel"]
