"""/run in a follower."""

import time

import pytest

from tests.follower.command_steps import GATED, go, runs, started
from tests.follower.fakes import Follower, until
from tests.follower.git_steps import act, confirm, edit, undo
from tests.support.cluster import is_running
from topicbus_follower import command_slot
from topicbus_protocol.items import Card, GitAction, Notice, Prompt, StopCommand


@pytest.fixture(autouse=True)
def never_slow(monkeypatch):
    monkeypatch.setattr(command_slot, "_SLOW_S", 3600)


@pytest.fixture
def follower(tmp_path, repository):
    return Follower(tmp_path, checkpoints=True, allows_run=True)


async def run(follower, command, **fields):
    return await act(follower, GitAction("run", command, **fields))


async def test_it_is_refused_unless_the_machine_allows_it(tmp_path):
    async with Follower(tmp_path).running() as follower:
        assert "allow_run = true" in (await run(follower, "touch x", confirmed=True)).text
        assert not (follower.path / "x").exists()


async def test_its_changes_can_be_undone_and_the_agent_hears_of_them(follower):
    async with follower.running():
        card = await run(follower, "echo two > a\necho hello")
        assert card.code == "$ echo two > a\necho hello\nhello" and "1 file changed" in card.text
        await follower.ask("p1", "next")
        assert "ran “/run echo two > a echo hello”. 1 file changed" in follower.runner.heard[-1]

        await edit(follower, "p2", later="x")
        assert [button.label for button in card.buttons] == ["Diff", "Undo", "Ship"]
        assert "+two" in (await act(follower, card.buttons[0].action)).text
        assert "Undone: a" in (await confirm(follower, await act(follower, card.buttons[1].action))).text


async def test_one_that_changes_nothing_leaves_no_trace(follower):
    async with follower.running():
        await edit(follower, "p1", a="two\n")
        card = await run(follower, "seq 1000")
        assert card.code.endswith("999\n1000") and card.file_text.startswith("1\n2\n") and not card.buttons

        assert (await act(follower, GitAction("diff"))).title.startswith("The turn “edit p1”")
        await follower.ask("p2", "next")
        assert follower.runner.heard[-1] == "next"


async def test_it_works_outside_git_and_hides_secrets(tmp_path, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "inherited-value")
    async with Follower(tmp_path, allows_run=True).running() as follower:
        card = await run(follower, "DB_PASSWORD='typed-value' env | grep -e ^SHOP_ -e ^DB_; exit 2")
        await follower.ask("p1", card.buttons[0].prompt)

        assert "status 2" in card.text and "SHOP_API_KEY=<SHOP_API_KEY>" in card.code
        assert "It may have changed files" in follower.runner.heard[0]
        assert "-value" not in repr(follower.leader.reports) + follower.runner.heard[0]


async def test_it_runs_alone_while_a_diff_is_answered_and_a_prompt_waits(follower):
    async with follower.running():
        await follower.leader.deliver(GitAction("run", f"echo two > a; {GATED}"))
        pid = await started(follower)
        assert "+two" in (await act(follower, GitAction("diff"))).text
        for refused in (GitAction("undo"), GitAction("run", "true")):
            assert "your command is running" in (await act(follower, refused)).text
        await follower.leader.deliver(Prompt("p1", "hold"))
        assert "waits for your command" in (await follower.leader.report(Notice, 3)).text
        await follower.leader.deliver(StopCommand("p1"))

        card = await follower.leader.report(Card)
        assert "was stopped" in card.text and "1 file changed" in card.text and not is_running(pid)
        await until(lambda: follower.runner.heard, "the prompt to start")
        assert "The agent is at work" in (await run(follower, "true")).text


async def test_it_displaces_an_automatic_check_which_then_covers_its_changes(tmp_path, repository):
    async with Follower(tmp_path, checkpoints=True, allows_run=True, check=GATED).running() as follower:
        await run(follower, "touch one")
        await started(follower)
        assert "Done" in (await run(follower, "touch two")).text
        go(follower, "test -e two")
        assert "passed" in (await follower.leader.report(Card, 3)).text


async def test_one_that_was_cut_short_is_told_of_once_and_can_be_undone(follower):
    async with follower.running():
        await follower.leader.deliver(GitAction("run", f"echo two > a; {GATED}"))
        await started(follower)
    async with follower.running():
        assert "is not run again" in (await follower.leader.report(Notice)).text
        assert "Undone: a" in (await undo(follower)).text
        await follower.ask("p1", "next")
        assert "was cut short" in follower.runner.heard[0]
        assert len(runs(follower)) == 1 and len(follower.leader.received(Notice)) == 2


async def test_a_late_one_asks_first(follower):
    async with follower.running():
        card = await run(follower, "touch x", sent_at=time.time() - 3 * 3600)
        assert "3 h ago" in card.text and not (follower.path / "x").exists()

        assert "Done" in (await act(follower, card.buttons[0].action)).text


async def test_binary_output_stays_within_a_report(follower):
    async with follower.running():
        card = await run(follower, "head -c 400000 /dev/zero")
        assert len(card.file_text.encode()) <= 2**20 + 1 and len(card.code) < 2000
