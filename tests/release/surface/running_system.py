"""Lists what only running processes show: slash commands, JSON fields, metrics, log lines and variables."""

import json
import re
import urllib.request

from tests.release.support.cluster import free_port, wait_until

_OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def running_system(cluster, slash_commands):
    """Nothing lists every slash command, so it tries those in `slash_commands`."""
    metrics_port = free_port()
    cluster.lead(TOPICBUS_METRICS_PORT=str(metrics_port), TOPICBUS_LISTEN=f"127.0.0.1:{free_port()}")
    tap = cluster.spawn("tap", "--json", "--payloads", PYTHONUNBUFFERED="1")
    watch = cluster.spawn("status", "--watch", "--json", PYTHONUNBUFFERED="1")
    cluster.configure(log_format="json")
    api = cluster.follow("api")

    yield from (f"variable {name} for the agent" for name in _agent_variables(cluster, api))
    yield from _json_outputs(cluster)
    yield from _slash_commands(cluster, slash_commands)
    wait_until("the tap to see a prompt", lambda: api.ask("hello") and '"items"' in tap.log)
    wait_until("the watch to see a workspace", lambda: '"slot"' in watch.log)
    for name, process in (("tap", tap), ("status --watch", watch), ("log_format", api.process)):
        lines = [json.loads(line) for line in process.log.split("\n")[:-1] if line.startswith("{")]
        # A payload and a fence show only at some moments, and other fixtures have their fields.
        fields = (each for line in lines for each in _fields(name, line))
        yield from (each for each in fields if ".payload." not in each and ".fences[]" not in each)
    if "Online in slot" in api.process.log:
        yield "log line Online in slot"
    yield from _metrics(cluster, api, metrics_port)


def _agent_variables(cluster, api):
    return [name for name in api.ask("variables").text.split() if name not in cluster.env]


def _json_outputs(cluster):
    """Of the commands that need a leader. The fixtures hold the whole output of the others."""
    cluster.workspace("spare")
    cluster.run("workspace", "create", "spare")
    wait_until(
        "the greeting to be sent",
        lambda: cluster.status_of("spare").thread_id and not cluster.status_of("spare").unsent,
    )
    yield from _fields("cleanup", review := cluster.json("cleanup"))
    yield from _fields("cleanup --confirm", cluster.json("cleanup", "--confirm", review["id"]))
    yield from _fields("status", cluster.json("status"))
    yield from _fields("send", cluster.json("send", "api", "hello"))
    yield from _fields("send --wait", cluster.json("send", "api", "hello", "--wait"))
    yield from _fields("invite", cluster.json("invite"))
    yield from _fields("doctor", cluster.json("doctor", status=None))


def _fields(command, value, path=""):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"json {command}: {path}.{key}"
            yield from _fields(command, inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from _fields(command, inner, f"{path}[]")


def _slash_commands(cluster, candidates):
    """Any slash command that the bot does not know becomes a prompt."""
    (menu, *_) = wait_until("the menu", lambda: cluster.sim.calls("setMyCommands"))
    listed = menu.params["commands"]
    yield from (
        f"menu /{each['command']}" for each in (json.loads(listed) if isinstance(listed, str) else listed)
    )

    # With no follower here, no command has work to cut short.
    inbox = cluster.workspace("inbox")
    cluster.run("workspace", "create", "inbox")
    for name in sorted(candidates):
        inbox.say(f"/{name}")
    inbox.say("/unknown")
    wait_until(
        "the last slash command",
        lambda: cluster.status_of("inbox").waiting and not cluster.sim.pending_updates(),
    )
    prompts = [turn["prompt"] for turn in cluster.json("history", "inbox")["turns"]]
    assert "/unknown" in prompts
    yield from (f"slash command /{name}" for name in candidates if f"/{name}" not in prompts)


def _metrics(cluster, api, port):
    def scrape():
        with _OPENER.open(f"http://127.0.0.1:{port}/metrics", timeout=30) as reply:
            return reply.read().decode()

    def outcomes():
        return set(re.findall(r'outcome="(.*?)"', scrape()))

    # A call can be done, refused, unanswered or never sent.
    cluster.sim.fail("429", "sendMessage", retry_after=0)
    cluster.sim.fail("lost_reply", "sendMessage")
    api.say("hello")
    wait_until("three outcomes of calls in the metrics", lambda: len(outcomes()) >= 3)
    cluster.sim.stop()
    wait_until("a fourth outcome of calls in the metrics", lambda: len(outcomes()) >= 4)

    text = scrape()
    yield from (f"metric {name}: {kind}" for name, kind in re.findall(r"# TYPE (topicbus_\w+) (\w+)", text))
    for name, labels in re.findall(r"(?m)^(topicbus_\w+)\{(.*)\}", text):
        for label, value in re.findall(r'(\w+)="(.*?)"', labels):
            yield f"metric {name}: label {label}"
            if label in ("state", "outcome"):
                yield f"metric {name}: label {label}={value}"
