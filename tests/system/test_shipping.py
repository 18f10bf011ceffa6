"""/ship with real processes. A kill at each of its steps is in tests/chaos/ship_scenario.py."""

import os

from tests.support.cluster import HANDLER, free_port, git, is_running, make_repository, wait_for
from tests.support.shipping import LINK, add_forge_program, add_hook, add_identity, add_remote


def test_a_hook_that_outlives_its_follower_is_ended_and_commits_nothing(cluster, repo):
    add_identity(repo.path)
    pid_file = cluster.root / "hook.pid"
    hook = add_hook(repo.path / ".git", "pre-commit", f"echo $$ > {pid_file}; exec sleep 600")
    repo.ask("sh echo two > a")
    first = repo.say_and_hear("/ship", "Commit 1 file on main?")
    cluster.user.say("Count to two", thread_id=first.thread_id, reply_to=first)
    cluster.user.tap(repo.hears("New branch: count-to-two"), "Commit to a new branch")
    pid = int(wait_for(lambda: pid_file.exists() and pid_file.read_text()))

    repo.process.kill()
    hook.unlink()
    repo.start()
    card = repo.hears("cut short, and nothing was committed")
    assert not is_running(pid)
    assert git(repo.path, "status", "--short", "--branch") == "## main\n M a\n"

    cluster.user.tap(card, "Try again")
    repo.hears("on count-to-two: Count to two")
    assert git(repo.path, "log", "--format=%s") == "Count to two\nfirst\n"


def test_on_a_joined_machine_an_answer_is_checked_and_becomes_a_pull_request(cluster):
    cluster.configure(listen=f"127.0.0.1:{free_port()}")
    cluster.lead().wait_for_log("Listening for other machines")
    make_repository(path := cluster.root / "api")
    add_identity(path)
    remote, programs = add_remote(path), add_forge_program(cluster.root / "bin")
    flags = ("--check", "grep -q two a", "--allow-run", "--join", cluster.invite("--name", "laptop"))
    environment = cluster.far("laptop") | {"PATH": f"{programs}:{os.environ['PATH']}"}
    api = cluster.workspace("api", *HANDLER, *flags).start(**environment)

    api.say_and_hear("/run echo three > a", "The check failed")
    answer = api.ask("sh echo two > a")
    api.hears("The check passed")
    cluster.user.tap(answer, "Ship")
    card = api.hears("Commit 1 file on main?")
    assert "✅ The check passed" in card.text
    cluster.user.tap(card, "Commit to a new branch")
    cluster.user.tap(api.hears("Committed"), "Push")
    cluster.user.tap(api.hears("Pushed"), "Open a pull request")

    api.hears(LINK)
    branch = git(path, "branch", "--show-current").strip()
    assert branch != "main" and git(remote, "show", f"{branch}:a") == "two\n"
