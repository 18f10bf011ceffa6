"""A project's `setup` command, in the worktrees that /branch and `--worktree` make."""

import json
import shutil

import pytest

from tests.support import machine
from tests.support.cluster import HANDLER, git, is_running, make_repository, wait_for

# It counts its runs, and waits for a file that holds the rest of its script.
SETUP = 'echo $$ >> "$HOME/runs"; until test -e "$HOME/go"; do sleep 0.02; done; . "$HOME/go"'


@pytest.fixture
def tree(cluster, leader):
    """The workspace of the worktree `fix`, which does not exist yet."""
    make_repository(cluster.root / "api")
    cluster.home.config_file.write_text(
        f"[[projects]]\npath = '~/api'\nallow_branch = true\nsetup = '{SETUP}'"
    )
    workspace = cluster.workspace("api-fix", directory="api.worktrees/fix")
    workspace.path.rmdir()
    return workspace


def follow(cluster, *flags):
    return cluster.spawn(
        "follow", str(cluster.root / "api"), "--worktree=fix", *HANDLER, "--no-promote", *flags
    )


def go(cluster, script):
    (cluster.root / "go.new").write_text(script)
    (cluster.root / "go.new").rename(cluster.root / "go")


def runs(cluster, at_least=0):
    file = cluster.root / "runs"
    wait_for(lambda: file.exists() and len(file.read_text().split()) >= at_least)
    return [int(pid) for pid in file.read_text().split()]


def test_prompts_wait_for_it_and_its_files_are_no_turn_s_changes(cluster, tree):
    cluster.follow("api").say("/branch fix")
    tree.hears("Prompts wait for that, and /stop ends it")
    tree.say("/new")
    [prompt] = tree.queue("sh cat copied; echo two > a")
    go(cluster, 'cp "$TOPICBUS_MAIN_CHECKOUT/a" copied; env > "$HOME/env"')

    assert "one" in tree.reply_to(prompt).text and tree.saying("The worktree is set up")
    patch = tree.say_and_hear("/diff", "+two").text
    assert "1 file changed" in patch and cluster.sim.token not in (cluster.root / "env").read_text()
    assert len(runs(cluster)) == 1 and not (cluster.root / "api/copied").exists()
    tree.say_and_hear("/stop", "Nothing is running")


def test_a_failure_shows_its_end_and_can_be_run_again_and_stopped(cluster, leader, tree):
    go(cluster, "seq 1000; echo 'no such package' >&2; exit 7")
    follow(cluster)
    failure = tree.hears("exited with status 7")
    assert "1000\nno such package" in failure.text and "setup.log" in failure.text
    assert tree.ask("hi").text == "echo: hi"

    (cluster.root / "go").unlink()
    cluster.user.tap(failure, "Run the setup again")
    pid = runs(cluster, 2)[1]
    [prompt] = tree.queue("after")
    generation = tree.status["generation"]
    leader.kill(), cluster.lead()
    tree.has_status(online=True, generation=generation + 1)
    tree.say_and_hear("/diff", "change")  # This report follows the one that says the setup still runs.
    tree.say_and_hear("/stop", "The setup was stopped")
    assert tree.reply_to(prompt).text == "echo: after" and not is_running(pid)


def test_it_runs_once_through_a_kill_and_again_only_in_a_new_worktree(cluster, tree):
    follower = follow(cluster)
    tree.hears("Setting up")
    [pid] = runs(cluster, 1)
    follower.kill()
    follower = follow(cluster)
    assert tree.hears("was cut short").buttons == ["Run the setup again"]
    assert tree.ask("hi").text == "echo: hi" and not is_running(pid) and runs(cluster) == [pid]

    follower.stop()
    shutil.rmtree(tree.path), git(cluster.root / "api", "worktree", "prune")
    cluster.configure(setup_timeout=0.2)
    follow(cluster, "--setup", "echo slow; sleep 600")
    assert "slow" in tree.hears("which is its time limit").text


@pytest.mark.long
def test_under_the_supervisor_a_branch_gets_its_project_s_setup_and_mode_and_sleeps_only_after(cluster):
    project = f"sleep_after = 0.2\n[[projects]]\npath = '~/code/api'\nmode = 'read-only'\nsetup = '{SETUP}'"
    machine.start_up(cluster, machine.set_up(cluster, "api", config=project))
    cluster.user.say("/open api")
    api = machine.opened(cluster, "api")
    assert api.ask("hi").text == "echo: hi"
    api.say("/branch fix")
    tree = machine.opened(cluster, "api-fix", "code/api.worktrees/fix")
    tree.hears("Setting up")
    api.has_status(asleep=True)  # So the worktree's follower has had the time to fall asleep too.
    go(cluster, "echo broken; exit 1")
    failure = tree.hears("exited with status 1")
    assert json.loads(tree.ask("about").text)["mode"] == "read-only"
    tree.say_and_hear("/mode default", "The mode is now")

    tree.has_status(asleep=True, pid=None)
    go(cluster, "true")
    cluster.user.tap(failure, "Run the setup again")
    tree.hears("The worktree is set up")
    assert json.loads(tree.ask("about").text)["mode"] == "default" and len(runs(cluster)) == 2
