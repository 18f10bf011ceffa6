"""`topicbus send` and `topicbus attach` share a workspace's session with the chat."""

import subprocess
import sys

import pytest

from tests.support.cluster import SCRIPTED, TOPICBUS, wait_for
from topicbus.testing import Process


@pytest.fixture
def attach(cluster):
    def start(name):
        with (log := cluster.root / "attach.log").open("ab") as output:
            popen = subprocess.Popen(
                [TOPICBUS, "attach", name],
                env=cluster.env,
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
            )
        cluster.processes.append(process := Process(popen, log))
        return process, lambda line: popen.stdin.write(f"{line}\n".encode())

    return start


def test_send_prints_the_answer_and_the_topic_shows_both(cluster, api):
    assert cluster.ok("send", "api", "hello", "--wait") == "echo: hello\n"
    assert cluster.run("send", "A", "-", "--wait", stdin="piped \x1b").stdout == "echo: piped \\x1b\n"
    api.hears("echo: piped")
    exact = "arn:aws:sns:us-east-1:123456789012:production-alerts-topic-for-the-shop"
    assert cluster.ok("send", "api", exact, "--wait") == f"echo: {exact}\n"
    assert [message.text for message in api.messages[1:3]] == ["⌨️ From the terminal:\nhello", "echo: hello"]
    assert "ended as failed. The handler raised" in cluster.refused("send", "api", "raise no", "--wait")
    assert "No workspace is named web" in cluster.refused("send", "web", "hi")
    assert "empty" in cluster.refused("send", "api", " ")


def test_send_waits_through_a_failover_and_a_handoff(cluster, leader, api):
    web = cluster.follow("web")
    api.hold()
    waiting = cluster.spawn("send", "api", "later", "--wait")
    api.hears("later")
    leader.kill()
    cluster.lead()
    cluster.ok("move", "api", "web")

    assert (waiting.exit_status(), waiting.log, web.started) == (0, "echo: later\n", ["later"])


def test_attach_streams_turns_takes_prompts_and_stops(cluster, api, attach):
    terminal, enter = attach("api")
    enter("report half way")
    terminal.wait_for_log("> report half way\nhalf way")
    api.release()
    terminal.wait_for_log("half way, and the rest\n[answered]\n")
    api.hold()
    terminal.wait_for_log("> hold")
    enter("/stop")
    terminal.wait_for_log("[stopped]")
    enter("last")
    terminal.popen.stdin.close()

    assert terminal.exit_status() == 0 and terminal.log.endswith("echo: last\n[answered]\n")


SLOW_WATCH = """
import asyncio
from topicbus import cli, client

async def late(*arguments, next_news=client._next_page):
    await asyncio.sleep(1)
    return await next_news(*arguments)

client._next_page = late
cli.main()
"""


def test_attach_sees_a_piped_prompt_s_answer_though_its_watch_is_slower_than_the_turn(cluster, api):
    command = [sys.executable, "-c", SLOW_WATCH, "attach", "api"]
    done = subprocess.run(command, env=cluster.env, input="hi", capture_output=True, text=True, timeout=40)

    assert (done.returncode, done.stdout) == (0, "> hi\necho: hi\n[answered]\n")


def test_attach_fails_if_a_piped_prompt_is_refused(cluster, api):
    done = cluster.run("attach", "api", stdin="x" * 500_001 + "\nnext\n")

    assert done.returncode == 1 and "500,000 characters" in done.stderr and "echo: next" in done.stdout


def test_the_first_answer_to_an_approval_wins_wherever_it_is_given(cluster, leader, attach):
    api = cluster.follow("api", "--acp", SCRIPTED)
    approval = api.ask("ask")
    terminal, enter = attach("api")
    terminal.wait_for_log("rm -r build\n[1] Allow once  [2] Always <allow>  [3] Reject")
    enter("3")
    api.hears("🚫 Reject (from the terminal)")
    late = cluster.user.tap(approval, "Allow once")
    assert "Already answered" in wait_for(lambda: late.answer) and api.hears("chose").text == "chose n"

    cluster.user.tap(api.ask("ask"), "Allow once")
    terminal.wait_for_log("chose y")
    enter("3")
    terminal.wait_for_log("! Already answered")
    assert api.started == ["ask", "ask"]


def test_an_answer_typed_too_late_does_not_hit_the_next_approval(cluster, api, attach):
    terminal, enter = attach("api")
    first = api.ask("twice")
    terminal.wait_for_log("First?")
    cluster.user.tap(first, "Yes")
    terminal.wait_for_log("Second?")
    enter("1")
    terminal.wait_for_log("Enter it again to answer “Second?”")

    assert cluster.run("attach", "api", stdin="no\n").returncode == 0
    assert api.hears("chose").text == "chose Yes No" and api.started == ["twice"]
