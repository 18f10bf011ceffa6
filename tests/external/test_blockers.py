"""What the runner makes of each real agent's failures and status text. The agents keep their own retries."""

import asyncio
import os
import re
import time
from unittest import mock

import pytest

from tests.external import model_errors
from tests.external.stub_model import Call, Drop, Run, Say
from tests.follower.fakes import until
from topicbus_follower.runners import acp
from topicbus_follower.runners.base import PreparedPrompt
from topicbus_follower.runners.presets import PRESETS
from topicbus_protocol.items import ApprovalAnswer, Blocker, BlockerKind, TurnOutcome

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

HONEST = 'API Error: 429 means a rate limit: {"error": {"type": "a", "message": "try again at 3:00 PM"}}'


class Agent(acp._NullHost):
    """A real agent under a runner. As its host, this allows everything."""

    def __init__(self, name, directory, model, loop):
        self.runner = acp.AcpRunner(PRESETS[name], directory, ())
        self.run = loop.run
        self.notices = []
        self.times_ended = 0
        self._model = model

    def turn(self, *steps):
        self._model.on("go on", *steps)
        return self.run(self.runner.run(PreparedPrompt("a", "go on"), self))

    def fails(self, *steps):
        result = self.turn(*steps)
        assert result.outcome is TurnOutcome.FAILED
        assert not re.search("[{}]|Internal error|url:", result.detail)
        return result

    def notify(self, text):
        self.notices.append(text)

    async def end_agent(self):
        self.times_ended += 1  # The process is kept all the same, since a start is slow.

    async def ask(self, title, detail, options, **_):
        return ApprovalAnswer("request", next(o.id for o in options if re.match("Yes|Allow", o.name)))


@pytest.fixture
def agent(cluster, real_agent, model):
    (cluster.root / "work").mkdir()
    with mock.patch.dict(os.environ, cluster.env, clear=True), asyncio.Runner() as loop:
        agent = Agent(real_agent, cluster.root / "work", model, loop)
        yield agent
        loop.run(agent.runner.close())


def test_limits_billing_and_credentials_block(agent, real_agent):
    resets_at = time.time() + 7200
    limited = agent.fails(model_errors.usage_limit(real_agent, resets_at))
    assert (limited.text, limited.blocker.kind, limited.blocker.did_work) == ("", "usage_limit", False)
    assert resets_at - 1 <= limited.blocker.resets_at <= time.time() + 7260

    unpaid = agent.fails(model_errors.billing(real_agent))
    assert (unpaid.text, unpaid.blocker) == ("", Blocker(BlockerKind.BILLING))

    refused = agent.fails(Say("Looking."), Run("true"), model_errors.bad_key(real_agent))
    assert (refused.text, refused.blocker) == ("Looking.", Blocker(BlockerKind.CREDENTIALS, did_work=True))
    assert refused.detail.endswith(PRESETS[real_agent].sign_in)

    answered = agent.turn(Say(HONEST))
    assert (answered.outcome, answered.text, answered.blocker) == (TurnOutcome.ANSWERED, HONEST, None)


@pytest.mark.parametrize("real_agent", ["codex"], indirect=True)
def test_codex_s_failures_and_warnings_are_no_answers(cluster, agent):
    config = cluster.root / ".codex/config.toml"
    config.write_text(config.read_text().replace("gpt-5.5", "unheard-of") + "stream_max_retries = 0\n")

    assert agent.turn(Say("Fine.")).text == "Fine."
    busy = agent.fails(model_errors.too_many_requests("codex"))
    assert (busy.text, busy.blocker) == ("", Blocker(BlockerKind.USAGE_LIMIT))
    for step in (Drop(), model_errors.overflow("codex")):
        failed = agent.fails(step)
        assert (failed.text, failed.blocker) == ("", None)
    assert ["unheard-of" in notice for notice in agent.notices] == [True]
    assert agent.times_ended == 0


@pytest.mark.parametrize("real_agent", ["pi"], indirect=True)
def test_pi_s_retry_that_works_is_a_clean_answer_and_an_old_error_is_not_repeated(agent):
    failures = [model_errors.overload("pi")]
    assert agent.turn(lambda _: failures and failures.pop(), Say("Fine.")).text == "Fine."

    too_long = agent.fails(model_errors.overflow("pi"))
    assert "exceeds the context window" in too_long.detail and too_long.blocker is None
    assert agent.run(agent.runner.run(PreparedPrompt("b", "/session"), agent)).outcome is TurnOutcome.ANSWERED


@pytest.mark.parametrize("real_agent", ["claude"], indirect=True)
def test_claude_meets_a_limit_in_work_that_it_began_by_itself(cluster, agent, model):
    resets_at = time.time() + 7200
    model.on("<task-notification>", model_errors.usage_limit("claude", resets_at))
    job = {"command": "until [ -e over ]; do sleep 0.1; done", "run_in_background": True}
    assert agent.turn(Call("Bash", job), Say("It runs.")).text == "It runs."

    (cluster.root / "work/over").touch()
    agent.run(agent.runner.woke.wait())
    result = agent.run(asyncio.wait_for(agent.runner.run_self_started(agent), 30))

    assert (result.outcome, result.text, result.blocker.kind) == (TurnOutcome.FAILED, "", "usage_limit")
    assert resets_at <= result.blocker.resets_at <= resets_at + 60


@pytest.mark.parametrize("real_agent", ["opencode"], indirect=True)
def test_the_preview_says_why_opencode_waits(agent, model, monkeypatch):
    monkeypatch.setattr(acp, "_SILENCE_S", 0.5)
    limit = model_errors.usage_limit("opencode")
    limit.headers = {"retry-after": "7200"}
    model.on("go on", limit)

    async def preview():
        turn = asyncio.create_task(agent.runner.run(PreparedPrompt("a", "go on"), agent))
        try:
            await until(lambda: "Rate limit" in agent.runner.progress("a").text, "the error in the preview")
            assert not turn.done()
        finally:
            turn.cancel()

    agent.run(preview())


def test_pi_is_told_once_how_to_send_a_file(cluster, pi, model, leader):
    api = cluster.follow("api", "--agent", pi)
    api.say("/session")
    api.hears("Session:")
    model.on("hello", Say("Good day."))
    api.say("hello")
    api.hears("Good day.")
    command = re.search("run `(.*) PATH`", model.requests[-1].prompt)[1]

    (api.path / "report.txt").write_text("All is well.")
    model.on("send it", Run(f"! command -v topicbus && {command} report.txt 'The report'"), Say("Sent."))
    api.say("send it")

    assert cluster.sim.file_data(api.hears("The report")) == b"All is well."
    assert model.requests[-1].prompt == "send it"
