"""A request that the follower reads together with the reply to a prompt, as it does when it is busy."""

import asyncio
import sys

from tests.follower.fakes import until
from topicbus_follower.runners import acp
from topicbus_follower.runners.base import PreparedPrompt
from topicbus_follower.runners.presets import AgentSpec

AGENT = """
import json, os, sys
for line in sys.stdin:
    request = json.loads(line)
    result = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}
    messages = [{"id": request["id"], "result": result}]
    if request.get("method") == "session/prompt":
        options = [{"optionId": "y", "name": "Allow", "kind": "allow_once"}]
        call = {"toolCallId": "t", "status": "completed"}
        params = {"sessionId": "s", "toolCall": call, "options": options}
        asks = {"id": "ask", "method": "session/request_permission", "params": params}
        messages.insert(int(sys.argv[1]), asks)
    if "method" in request:
        os.write(1, "".join(json.dumps({"jsonrpc": "2.0", **each}) + "\\n" for each in messages).encode())
"""
# Replies to the second prompt at once, and then asks for something that the first one needs.
STEERED_AGENT = """
import json, sys
def send(**message):
    print(json.dumps({"jsonrpc": "2.0", **message}), flush=True)
result, first = {"protocolVersion": 1, "sessionId": "s", "stopReason": "end_turn"}, None
for request in map(json.loads, sys.stdin):
    if "method" not in request:
        send(id=first, result=result)
    elif request["method"] != "session/prompt":
        send(id=request["id"], result=result | {"agentInfo": {"name": "OpenCode", "version": "1"}})
    elif first is None:
        first = request["id"]
    else:
        send(id=request["id"], result=result)
        options = [{"optionId": "y", "name": "Allow", "kind": "allow_once"}]
        params = {"sessionId": "s", "toolCall": {"toolCallId": "t"}, "options": options}
        send(id="ask", method="session/request_permission", params=params)
"""


class Host(acp._NullHost):
    asked = 0

    async def ask(self, *_, **__):
        self.asked += 1


def make_runner(tmp_path, *, asks_after_reply):
    command = (sys.executable, "-S", "-c", AGENT, str(int(asks_after_reply)))
    return acp.AcpRunner(AgentSpec("agent", command), tmp_path, ())


async def test_a_request_right_after_the_reply_is_asked_in_a_self_started_turn(tmp_path):
    runner, host = make_runner(tmp_path, asks_after_reply=True), Host()
    try:
        await runner.run(PreparedPrompt("a", "/compact"), host)
        assert runner.woke.is_set() and not host.asked

        runner._agent.session.client.dialect.quiet_s = 0.01
        await runner.run_self_started(host)
        await until(lambda: host.asked == 1, "the request")
    finally:
        await runner.close()


async def test_a_request_right_before_the_reply_stays_with_its_turn(tmp_path):
    runner, host = make_runner(tmp_path, asks_after_reply=False), Host()
    try:
        await runner.run(PreparedPrompt("a", "/compact"), host)
        assert host.asked == 1 and not runner.woke.is_set()
    finally:
        await runner.close()


async def test_a_request_is_not_held_while_another_prompt_of_the_turn_is_open(tmp_path):
    spec, host = AgentSpec("agent", (sys.executable, "-S", "-c", STEERED_AGENT)), Host()
    runner = acp.AcpRunner(spec, tmp_path, ())
    turn = asyncio.create_task(runner.run(PreparedPrompt("a", "build"), host))
    try:
        assert await runner.can_steer()
        await runner.steer(PreparedPrompt("b", "and test"))
        await asyncio.wait_for(turn, 20)
        assert host.asked == 1 and not runner.woke.is_set()
    finally:
        await runner.close()
