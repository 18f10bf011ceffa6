"""/ship with real processes. A kill at each of its steps is in tests/chaos/ship_scenario.py."""

from tests.support.cluster import git, is_running, wait_for
from tests.support.shipping import add_hook, add_identity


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
