"""A stop spares each real agent, with its tools from topicbus and its earlier background jobs."""

import psutil
import pytest

from tests.external.stub_model import Call, Run, Say
from tests.support.cluster import is_running, wait_for

pytestmark = [pytest.mark.external, pytest.mark.timeout(240)]

ALLOW_ONCE = {"Yes", "Yes, proceed", "Allow", "Allow once"}
SCRIPTS = {
    # A daemon, which no agent ends by itself, and then a command that holds the turn.
    "work.sh": "setsid sh -c 'echo $$ > $0.new; mv $0.new $0; exec tail -f /dev/null' $1 & exec sleep 600",
    "server.sh": "echo $$ > server.new; mv server.new server; until test -e fork; do sleep 0.05; done\n"
    "sleep 600 & echo $! > worker.new; mv worker.new worker; wait",
    "serve.sh": "setsid sh server.sh >/dev/null 2>&1 </dev/null & until test -e server; do sleep 0.05; done",
}
NOTICE = {"text": "still connected"}
NOTIFY = {
    "claude": [Call("mcp__topicbus__notify", NOTICE)],
    "codex": [Call("notify", NOTICE, {"namespace": "mcp__topicbus"})],
    "gemini": [Call("mcp_topicbus_notify", NOTICE)],
    "opencode": [Call("topicbus_notify", NOTICE)],
    "pi": [],  # It takes no MCP server.
}


def test_a_stop_ends_only_what_its_turn_started(cluster, model, real_agent, leader):
    api = cluster.follow("api", "--agent", real_agent)
    for name, script in SCRIPTS.items():
        (api.path / name).write_text(script)
    tapped = set()

    def allow_until(condition):
        def check():
            for message in api.messages:
                if message.message_id not in tapped and (labels := ALLOW_ONCE & set(message.buttons)):
                    tapped.add(message.message_id)
                    cluster.user.tap(message, labels.pop())
            return condition()

        wait_for(check, timeout_s=90)

    def pid_in(file):
        allow_until((api.path / file).exists)
        return int((api.path / file).read_text())

    def start_work(name):
        model.on(f"do {name}", Run(f"sh work.sh {name}"))
        api.say(f"do {name}")
        return pid_in(name)

    def stop(daemon):
        stopped = api.say_and_hear("/stop", "Stopped").text
        assert not is_running(daemon) and "did not stop" not in stopped

    daemon = start_work("first")  # In its first turn, an agent may still be starting its servers.
    [agent] = psutil.Process(api.process.pid).children()
    stop(daemon)

    model.on("serve", Run("sh serve.sh"), Say("It is up."))
    api.say("serve")
    allow_until(lambda: api.saying("It is up."))
    daemon = start_work("second")
    (api.path / "fork").touch()
    spared = [agent.pid, pid_in("server"), pid_in("worker")]
    stop(daemon)

    model.on(
        "tell me", *NOTIFY[real_agent], lambda request: Say(f"I recall: {'serve' in str(request.prompts)}")
    )
    api.say("tell me")
    allow_until(lambda: api.saying("I recall"))
    assert api.saying("I recall: True") and all(map(is_running, spared))
    assert real_agent == "pi" or any(
        message.text.endswith("still connected") and message.message_id not in tapped
        for message in api.messages
    )
