"""The ACP runner with a real agent process, but no follower around it."""

import asyncio
import json
import shlex

from tests.follower.fakes import until
from tests.support.cluster import SCRIPTED
from topicbus_follower.runners import acp
from topicbus_follower.runners.base import PreparedPrompt
from topicbus_follower.runners.presets import AgentSpec


async def test_a_silent_agent_s_last_error_lines_show_in_the_preview_and_not_the_answer(
    tmp_path, monkeypatch
):
    monkeypatch.setattr(acp, "_SILENCE_S", 0.02)
    # The shell's background job shares the agent's stderr.
    complain = 'until [ -e complain ]; do sleep 0.01; done; echo "Quota exceeded" >&2'
    command = ("sh", "-c", f"echo 'Starting up' >&2; ({complain}) & exec {SCRIPTED}")
    steps = [["write", "complain", ""], ["wait", "released"], ["say", "Done."]]
    (tmp_path / "steps").write_text(json.dumps(steps))
    runner = acp.AcpRunner(AgentSpec(shlex.join(command), command), tmp_path, ())
    try:
        turn = asyncio.create_task(runner.run(PreparedPrompt("a", "play steps"), acp._NullHost()))
        await until(lambda: "Quota exceeded" in runner.progress("a").text, "stderr in the preview")
        (tmp_path / "released").touch()
        assert (await turn).text == "Done."
    finally:
        await runner.close()
