"""The terminal and programs share a session with the phone: send, attach and the Python API."""

import asyncio
import re
import subprocess
import sys
from pathlib import Path

import pytest

import topicbus
from tests.support.cluster import SCRIPTED, TOPICBUS, wait_for
from topicbus.testing import Process

MANUAL = Path(__file__).parents[2] / "docs/python.md"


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


def test_send_waits_through_a_failover_and_a_move(cluster, leader, api):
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

async def late(*arguments, next_news=client._next_news):
    await asyncio.sleep(1)
    return await next_news(*arguments)

client._next_news = late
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
    request = api.ask("ask")
    terminal, enter = attach("api")
    terminal.wait_for_log("rm -r build\n[1] Allow once  [2] Always <allow>  [3] Reject")
    enter("3")
    api.hears("🚫 Reject (from the terminal)")
    late = cluster.user.tap(request, "Allow once")
    assert "Already answered" in wait_for(lambda: late.answer) and api.hears("chose").text == "chose n"

    cluster.user.tap(api.ask("ask"), "Allow once")
    terminal.wait_for_log("chose y")
    enter("3")
    terminal.wait_for_log("! Already answered")
    assert api.started == ["ask", "ask"]


def test_an_answer_typed_too_late_does_not_hit_the_next_request(cluster, api, attach):
    terminal, enter = attach("api")
    first = api.ask("twice")
    terminal.wait_for_log("First?")
    cluster.user.tap(first, "Yes")
    terminal.wait_for_log("Second?")
    enter("1")
    terminal.wait_for_log("Enter it again to answer “Second?”")

    assert cluster.run("attach", "api", stdin="no\n").returncode == 0
    assert api.hears("chose").text == "chose Yes No" and api.started == ["twice"]


def test_a_watcher_misses_and_repeats_nothing_across_leaders(cluster, leader, api):
    async def scenario(client):
        await client.send("api", "choose red blue")
        seen = []
        async for event in client.watch("api"):
            seen.append(event.type)
            if event.type == "request.opened":
                leader.kill()
                cluster.lead()
                with pytest.raises(topicbus.Rejected, match="2 options"):
                    await client.answer(event.request_id, "green")
                await client.answer(event.request_id, event.options.index("blue"))
            if event.type == "turn.ended":
                break
        return seen, event.text

    assert asyncio.run(scenario(cluster.client)) == (
        ["turn.requested", "turn.started", "request.opened", "request.closed", "turn.ended"],
        "chose blue",
    )


def test_large_answers_reach_a_watcher_whole(cluster, api):
    (api.path / "big").write_text("é" * 500_000)

    async def scenario(client):
        return await asyncio.gather(*(client.ask("api", "file big") for _ in range(3)))

    assert asyncio.run(scenario(cluster.client)) == ["é" * 500_000] * 3


def test_a_handler_that_is_asking_can_be_stopped(api):
    question = api.ask("choose a b")
    api.say("/stop")

    api.hears("Stopped")
    assert question.buttons == ["a", "b"] and api.ask("next").text == "echo: next"
    wait_for(lambda: api.hears("Which?").buttons == [])


@pytest.mark.long
def test_the_manual_s_examples_work(cluster, leader):
    for code, name in re.findall(r"```python\n(# (\w+\.py)\n.*?)```", MANUAL.read_text(), re.DOTALL):
        (cluster.root / name).write_text(code)
    assert len(list(cluster.root.glob("*.py"))) == MANUAL.read_text().count("```python") == 3
    notes = cluster.workspace("notes")
    cluster.start(["sh", "-c", f'cd {notes.path} && exec "$0" ../bot.py', sys.executable])
    notes.hears("slot A")

    run = {"env": cluster.env, "cwd": cluster.root, "capture_output": True, "text": True, "timeout": 90}
    driven = subprocess.run([sys.executable, "drive.py"], **run)
    assert driven.stdout == "A notes idle\nSaved.\n", driven.stderr
    assert (
        cluster.sim.file_data(wait_for(lambda: [m for m in notes.messages if m.attachment])[0])
        == b"Buy milk\n"
    )
    tested = subprocess.run(
        [sys.executable, "-m", "pytest", "-q", f"--basetemp={cluster.root / 'tmp'}", "test_bot.py"], **run
    )
    assert "1 passed" in tested.stdout, tested.stdout
