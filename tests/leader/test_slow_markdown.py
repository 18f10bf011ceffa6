"""Where an answer is laid out, and that the place changes nothing about the result."""

import asyncio
import sys

import psutil
import pytest

from topicbus_leader.render.approval import lay_out_approval
from topicbus_leader.render.layouts import LayoutJob
from topicbus_leader.turns import rendering
from topicbus_protocol.items import ApprovalAsked, Ended, Option, TurnOutcome

PARAGRAPH = "The test failed because **the clock** was read twice, in `app.py`. See [this](https://a.bc).\n\n"
EMPTY_CELLS = "|a" * 60 + "\n" + "|-" * 60 + "\n" + "a\n" * 60


def job(*texts):
    return LayoutJob([Ended("t", TurnOutcome.ANSWERED, text, seconds=5) for text in texts], "tools", False)


def plan(text):
    return ApprovalAsked("r", "t", "Go ahead?", (Option("yes", "Allow"),), text, is_plan=True)


@pytest.mark.parametrize(
    "text",
    [EMPTY_CELLS, EMPTY_CELLS.replace("\n", "\r"), "![" * 800, "a\n" * 1600, "🇩" * 8000, "a" * 200_000],
)
def test_markdown_that_is_slow_for_its_size_is_too_much_for_a_thread(text):
    assert job(text).cost() > rendering.MAX_THREAD_COST


def test_a_usual_answer_needs_no_process_but_a_backlog_of_them_does():
    assert job("Done: **two** files changed.").cost() <= rendering.MAX_INLINE_COST
    assert job(PARAGRAPH * 40).cost() <= rendering.MAX_THREAD_COST < job(*[PARAGRAPH * 40] * 10).cost()


def test_a_process_gives_the_same_layouts_in_the_same_order(monkeypatch):
    slow = job(PARAGRAPH * 100, "short", PARAGRAPH * 400)
    slow.reports.extend([plan(PARAGRAPH), plan(PARAGRAPH * 400)])
    expected = slow.run()
    monkeypatch.delattr(LayoutJob, "run")  # So that only another process can do it.

    assert asyncio.run(rendering.run(slow)) == expected


@pytest.mark.parametrize(
    "command",
    [("/nonexistent/python",), (sys.executable, "-c", "exit(3)"), (sys.executable, "-c", "print()")],
)
def test_the_leader_lays_the_answer_out_itself_if_the_process_fails(monkeypatch, caplog, command):
    monkeypatch.setattr(rendering, "_COMMAND", command)
    slow = job(PARAGRAPH * 100)

    assert asyncio.run(rendering.run(slow)) == slow.run()
    assert "No process could lay a long answer out" in caplog.text


def test_the_process_gets_no_secret(monkeypatch, tmp_path):
    for name in ("TOPICBUS_TOKEN", "TELEGRAM_BOT_TOKEN", "HTTPS_PROXY"):
        monkeypatch.setenv(name, "hunter2")
    monkeypatch.setenv("PYTHONPATH", "kept")
    monkeypatch.setattr(rendering, "_COMMAND", ("/bin/sh", "-c", 'env > "$0"', str(tmp_path / "env")))
    asyncio.run(rendering.run(job(PARAGRAPH * 100)))

    lines = (tmp_path / "env").read_text().splitlines()
    passed = [line for line in lines if line.endswith(("=kept", "=hunter2"))]  # A failure shows no others.
    assert passed == ["PYTHONPATH=kept"]


def test_the_process_ends_with_its_connection():
    async def cancel_midway():
        before = set(psutil.Process().children())
        task = asyncio.create_task(rendering.run(job("![" * 100_000)))
        while not (started := set(psutil.Process().children()) - before):
            await asyncio.sleep(0.01)
        task.cancel()
        await asyncio.wait([task])
        return started

    [process] = asyncio.run(cancel_midway())
    assert not process.is_running()


def test_a_plan_is_formatted_unless_that_would_hold_up_the_store():
    assert "**" not in lay_out_approval(plan(PARAGRAPH * 100)).parts[0].text

    wide = "|a" * 100 + "\n" + "|-" * 100 + "\n" + "a\n" * 100
    [part] = lay_out_approval(plan(wide)).parts
    assert part.text.endswith(wide.rstrip())
