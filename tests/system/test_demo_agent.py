"""The demo's agent behind a real follower and leader, so that it meets prompts as they are really worded."""

import shlex
import signal
import subprocess
import sys

import pytest

from topicbus.demo.coding import CHECK
from topicbus.demo.samples import isolate, make_samples
from topicbus.testing import wait_for


@pytest.fixture
def runner(cluster):
    return "--acp", shlex.join([sys.executable, "-m", "topicbus.demo.agent", str(cluster.root)])


@pytest.fixture
def shop(cluster, leader, runner):
    return cluster.follow("shop", *runner)


def test_it_acknowledges_files_and_understands_replies(cluster, shop):
    user, thread_id = cluster.user, shop.topic.thread_id

    answer = shop.reply_to(user.send_document("my notes.txt", b"milk", thread_id=thread_id))
    assert "my notes.txt, 4 bytes" in answer.text
    assert "eggs" in shop.reply_to(user.send_document("b.txt", b"eggs", "read", thread_id=thread_id)).text

    (shop.path / "prices.py").write_text("total = 3")
    listing = shop.ask("list")
    assert "total = 3" in shop.reply_to(user.say("read", reply_to=listing, quote="prices.py")).text
    assert "total = 3" in shop.reply_to(user.say("read prices.py", reply_to=answer)).text
    meant = shop.reply_to(user.say("what is that?", reply_to=listing)).text
    assert "You mean this" in meant and "prices.py" in meant

    cluster.user.tap(shop.ask("run echo one && echo two | tr a-z A-Z"), "Allow")
    shop.hears("one\nTWO")


@pytest.mark.long
def test_it_shows_steering_a_limit_and_background_work(cluster, shop):
    def works():
        return cluster.read_status().workspaces[0].state == "working"

    work = shop.say("work 600")
    wait_for(works)
    shop.say("/steer list")
    steered = shop.hears("I changed course")
    assert steered.reply_to == work.message_id and "shop holds" in steered.text

    limit = shop.say("limit 600")
    assert "Paused" in shop.reply_to(limit).text
    assert cluster.read_status().workspaces[0].paused.reason == "usage_limit"
    shop.say("/resume")
    assert shop.hears("The limit is over").reply_to == limit.message_id

    shop.ask("background 0")
    assert shop.hears("I woke up").reply_to is None


def test_continuing_a_turn_that_killed_its_follower_does_not_kill_again(cluster, shop):
    shop.say("kill follower")
    interrupted = shop.hears("interrupted")
    assert shop.process.exit_status() == -signal.SIGKILL

    shop.start()
    cluster.user.tap(interrupted, "Continue")

    shop.hears("nothing to finish")


@pytest.mark.long
def test_it_takes_a_failed_check_and_a_conflict_from_their_buttons_and_ships(cluster, leader, runner):
    cluster.env |= isolate(cluster.root)
    [main] = make_samples(cluster.root / "code", ["api"], cluster.env)

    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=main, env=cluster.env, text=True)

    def tap_first_button(words):
        card = api.hears(words)
        cluster.user.tap(card, card.keyboard[0][0]["text"])

    git("worktree", "add", "--quiet", "../idea")
    (main / "NOTES.md").write_text("# Notes\n\n- theirs\n")
    git("add", "NOTES.md")
    git("commit", "--message=Note")
    api = cluster.follow("api", *runner, "--check", CHECK, directory="code/idea")

    api.say("break the rounding")
    tap_first_button("The check failed")
    api.hears("The check passed")

    api.say("/mode ask")
    api.hears("Ask first")
    api.say("note ours")
    tap_first_button("+- ours")
    wait_for(lambda: len(api.saying("The check passed")) == 2)
    api.say("/ship")
    for words in ("Commit 1 file", "Push it", "Open a pull request"):
        tap_first_button(words)
    api.hears("https://stand-in.invalid/")
    assert git("rev-parse", "idea") == git("--git-dir=../../remotes/api.git", "rev-parse", "idea")

    api.say("/merge")
    tap_first_button("conflicts with main")
    tap_first_button("<<<<<<<")
    api.hears("kept the notes of both sides")
    assert git("show", "idea:NOTES.md") == "# Notes\n\n- ours\n- theirs\n"
