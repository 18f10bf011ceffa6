"""`topicbus.testing`: it waits for real state, and a wait that fails says what it waited for."""

import functools
import inspect
import sys

import pytest

from tests.support.terminal import Terminal
from topicbus import testing
from topicbus.testing import wait_for


@pytest.fixture
def failure(monkeypatch):
    """Runs a wait that cannot succeed, with no time to wait, and returns its message."""

    def run(wait, *arguments):
        with monkeypatch.context() as patch, pytest.raises(AssertionError) as raised:
            patch.setattr(wait_for, "__defaults__", (0, 0))
            wait(*arguments)
        return str(raised.value)

    return run


def test_wait_for_keeps_its_parameters_and_returns_the_result():
    results = iter([None, [], "found"])

    assert list(inspect.signature(wait_for).parameters)[:3] == ["condition", "timeout_s", "every_s"]
    assert wait_for(lambda: next(results), 40, 0) == "found"


def test_a_lambda_is_named_by_its_source_and_place(failure):
    line, names = inspect.currentframe().f_lineno + 1, ["api"]
    message = failure(wait_for, lambda: [name for name in names if name == "web"])

    assert message.splitlines() == [
        f"Waited 0 s for `[name for name in names if name == 'web']` ({__file__}:{line}).",
        "Its last result was [].",
    ]


def test_lambdas_on_one_line_are_told_apart(failure):
    zero = 0
    first, second, outer = lambda: zero * 1, lambda: zero * 2, lambda: (lambda: zero * 3)() * 4
    constants = lambda: False, lambda: None

    assert "`zero * 1`" in failure(wait_for, first) and "`zero * 2`" in failure(wait_for, second)
    assert "`(lambda: zero * 3)() * 4`" in failure(wait_for, outer)
    assert "`False`" in failure(wait_for, constants[0]) and "`None`" in failure(wait_for, constants[1])


def test_any_other_callable_is_named_too(failure, tmp_path):
    def has_answered():
        return False

    assert f"`has_answered()` ({__file__}:" in failure(wait_for, has_answered)
    assert f"`exists()` of {tmp_path / 'absent'!r}" in failure(wait_for, (tmp_path / "absent").exists)
    assert "partial(<class 'int'>, '0')" in failure(wait_for, functools.partial(int, "0"))
    assert "`<lambda>()` (<string>:1)" in failure(wait_for, eval("lambda: 0"))  # It has no source.


def test_a_wait_for_a_message_says_what_the_bot_wrote(cluster, api, failure):
    answered = api.say("hello")
    api.reply_to(answered)
    unanswered = api.say("value null")
    written = f"'echo: hello', replying to message {answered.message_id}"

    message = failure(api.hears, "goodbye")
    assert "a message with 'goodbye' in the topic api" in message and written in message
    for wait in (api.reply_to, cluster.reply_to):
        message = failure(wait, unanswered)
        assert f"a reply to message {unanswered.message_id}, 'value null'" in message and written in message
    assert "No topic has that name. The chat's topics are ['api']" in failure(
        cluster.workspace("web").say, "hi"
    )
    assert "a problem with 'disk'.\nThe problems are []" in failure(cluster.has_problem, "disk")


def test_a_long_conversation_is_shown_by_its_end(cluster):
    messages = [cluster.user.say(f"number {number}") for number in range(20)]

    assert testing.describe_messages(messages).splitlines()[1:3] == ["  (5 earlier)", "  'number 5'"]
    assert testing.describe_messages([]) == "The bot wrote nothing there."


def test_a_wait_for_a_process_shows_its_log_and_ends_when_it_exits(cluster, failure):
    process = cluster.start([sys.executable, "-S", "-u", "-c", "import signal; print('one'); signal.pause()"])
    process.wait_for_log("one\n")

    assert failure(process.wait_for_log, "two", 0) == (
        f"Waited 0 s for 'two' in the log.\nProcess {process.pid} is running. Its log ends:\none\n"
    )
    process.kill()
    assert "'two' in the log.\nProcess" in (message := failure(process.wait_for_log, "two", 3600))
    assert "exited with status -9. Its log ends:\none" in message


def test_a_start_that_fails_says_why(cluster):
    with pytest.raises(AssertionError, match=r"(?s)a new leader to poll.*status 2.*wrong or revoked"):
        cluster.lead(TELEGRAM_BOT_TOKEN="123456:wrong")
    with pytest.raises(AssertionError, match=r"(?s)api to come online.*status 2.*Cannot import nowhere"):
        cluster.follow("api", "--handler", "nowhere:f")


def test_a_wait_for_a_terminal_shows_the_screen(cluster, failure):
    with Terminal(cluster, "--version") as terminal:
        terminal.shows("topicbus")

        assert "'goodbye' on the screen.\nThe screen ends with 'topicbus" in failure(
            terminal.shows, "goodbye"
        )


def test_the_public_cluster_starts_processes_that_log_nothing(topicbus_cluster):
    cluster = topicbus_cluster
    cluster.configure(log_level="warning")
    cluster.processes[0].kill()

    leader = cluster.lead()
    assert cluster.read_status().leader.pid == leader.pid
    api = cluster.follow("api", "--exec", "cat")
    api.process.kill()
    api.start()  # Its greeting is there already, so only the status can show that it is back.
    assert [each.pid for each in cluster.read_status().workspaces] == [api.process.pid]
    assert api.ask("hi").text == "hi" and (leader.log, api.process.log) == ("", "")


def test_lead_waits_until_a_promoted_leader_has_yielded(cluster):
    cluster.configure(log_level="warning")
    cluster.follow("api", promote=True)
    by_hand = cluster.lead()

    assert cluster.status()["leader"]["pid"] == by_hand.pid
