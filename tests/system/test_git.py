"""Checkpoints, /diff, /undo and worktrees, in real repositories."""

import shutil

import pytest

from tests.support.cluster import HANDLER, git, make_repository, wait_for


@pytest.fixture
def repo(cluster, leader):
    make_repository(cluster.root / "api", b="keep\n")
    return cluster.follow("api", *HANDLER, "--allow-branch")


def command(workspace, said, words):
    """The next message with these words."""
    seen = len(workspace.saying(words))
    workspace.say(said)
    return wait_for(lambda: workspace.saying(words)[seen:])[0]


def confirm(workspace, question, words):
    seen = len(workspace.saying(words))
    workspace.cluster.user.tap(question, "Confirm")
    return wait_for(lambda: workspace.saying(words)[seen:])[0]


def undo(workspace):
    return confirm(workspace, command(workspace, "/undo", "Take back"), "Undone")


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
    wait_for(lambda: "/1/after" in git(repo.path, "for-each-ref", "refs/topicbus"))
    assert [each["type"] for each in repo.ask("sh touch README.md").entities] == ["code"], (
        "or it would be a link"
    )
    repo.ask("sh rm README.md; echo one > a; rm new")
    repo.ask("sh echo two > a")
    assert repo.ask("nothing").text == "echo: nothing"
    assert "-one\n+two" in command(repo, "/diff", "The last turn changed nothing").text


def test_the_session_s_diff_spans_turns_and_a_long_one_is_attached(cluster, repo):
    repo.ask("sh echo two > a")
    repo.ask("sh seq 5000 > long")

    assert "2 files changed, +5,001 −1" in command(repo, "/diff session", "Since this session began").text
    [patch] = wait_for(lambda: [each for each in repo.messages if each.attachment])
    (cluster.root / "changes.patch").write_bytes(cluster.sim.file_data(patch))
    git(repo.path, "apply", "--check", "--reverse", str(cluster.root / "changes.patch"))
    command(repo, "/new", "New session")
    command(repo, "/diff session", "no turn with a checkpoint")


def test_undo_takes_back_only_its_turn_tells_the_agent_and_can_be_undone(repo):
    repo.ask("sh rm a; mkdir -p d/e; echo new > 'd/e/ü *'; ln -s b link")
    (repo.path / "b").write_text("my own edit\n")
    question = command(repo, "/undo", "Take back")
    assert not (repo.path / "a").exists()

    confirm(repo, question, "Undone")
    assert git(repo.path, "status", "--porcelain") == " M b\n" and not (repo.path / "d").exists()
    repo.ask("next")
    repo.ask("and then")
    assert "/undo" in repo.started[-2] and "d/e/ü *" in repo.started[-2] and repo.started[-1] == "and then"
    repo.process.kill()
    undo(repo.start())
    assert (repo.path / "d/e/ü *").read_text() == "new\n" and (repo.path / "link").is_symlink()
    assert not (repo.path / "a").exists()


def test_undo_refuses_by_name_a_file_edited_since_also_after_asking(repo):
    repo.ask("sh echo two > a; echo two > b")
    question = command(repo, "/undo", "Take back")
    (repo.path / "b").write_text("mine\n")

    assert confirm(repo, question, "Nothing was undone").text.endswith("Edited since that turn: b.")
    assert (repo.path / "a").read_text() == "two\n"


def test_a_stale_confirmation_or_a_running_turn_undoes_nothing(repo):
    repo.ask("sh echo two > a")
    question = command(repo, "/undo", "Take back")
    repo.ask("sh echo two > b")
    confirm(repo, question, "a later turn")
    repo.hold()

    command(repo, "/undo", "The agent is at work")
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
    command(repo, "/undo", "In the way of a: a/mine.")

    (repo.path / "a/mine").unlink()
    undo(repo)
    assert (repo.path / "a").read_text() == "one\n"


def test_an_interrupted_turn_can_be_undone_with_a_warning(repo):
    repo.hold()
    (repo.path / "a").write_text("half done\n")
    repo.process.kill()
    repo.start().hears("interrupted")

    confirm(repo, command(repo, "/undo", "includes any edits made since"), "Undone")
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
        f'#!/bin/sh\ncase "$*" in *" add "*) {fault};; esac\nexec {shutil.which("git")} "$@"\n'
    )
    (tmp_path / "git").chmod(0o755)
    make_repository(cluster.root / "api")
    api = cluster.workspace("api").start(PATH=f"{tmp_path}:{cluster.env['PATH']}")

    assert api.ask("sh echo two > a").text == "done"
    command(api, "/diff", "has no checkpoint")


def test_a_directory_without_git_has_no_checkpoints_and_no_branches(api):
    assert api.ask("sh touch a").text == "done"
    command(api, "/undo", "not in a git repository")
    command(api, "/branch x", "--allow-branch")


@pytest.mark.long
def test_old_refs_are_pruned(repo):
    for number in range(53):
        repo.say(f"sh echo {number} > a")

    def refs():
        return [
            line.split("/", 3)[3] for line in git(repo.path, "for-each-ref", "refs/topicbus").splitlines()
        ]

    wait_for(lambda: "53/after" in refs())
    assert len(refs()) == 101 and "3/before" not in refs() and "session" in refs()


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


def test_a_checkout_s_hook_is_not_given_the_token(cluster, repo):
    (hook := repo.path / ".git/hooks/post-checkout").parent.mkdir(exist_ok=True)
    hook.write_text('#!/bin/sh\nenv > "$HOME/seen"\n')
    hook.chmod(0o755)
    wait_until_online(cluster, cluster.spawn("follow", str(repo.path), "--worktree", "fix", *HANDLER))

    seen = (cluster.root / "seen").read_text()
    assert "LANG=" in seen and cluster.sim.token not in seen


def test_branch_and_unbranch_work_from_the_phone(cluster, repo):
    command(repo, "/branch ../up", "cannot name a branch")
    command(repo, "/branch idea", "now serves")
    tree = cluster.workspace("api-idea", directory="api.worktrees/idea")
    command(repo, "/branch idea", "already served")
    command(repo, "/unbranch", "Only a workspace that was started with --worktree")
    repo.process.stop()
    assert tree.status["online"] and tree.status["pid"] != repo.process.pid
    environment = tree.ask("env").text  # The follower would redact a token in it, as <token>.
    assert "LANG=" in environment and cluster.sim.token not in environment and "<token>" not in environment

    question = command(tree, "/unbranch", "Remove the worktree")
    (tree.path / "draft").touch()
    confirm(tree, question, "uncommitted work in draft")
    (tree.path / "draft").unlink()
    question = command(tree, "/unbranch", "Remove the worktree")
    (tree.path / "released").touch()
    confirm(tree, confirm(tree, question, "go too: released"), "is removed")
    wait_for(lambda: not tree.status["online"])
    assert not tree.path.exists()
