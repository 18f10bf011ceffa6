"""status, tap, demo, and what wrong usage is told."""

import json
import re
import signal
import urllib.request

import psutil
import pytest

from tests.support.cluster import is_running, wait_for


def listen(cluster, *flags):
    tap = cluster.spawn("tap", *flags)
    tap.wait_for_log("Listening")
    return tap


def lines(tap):
    return [
        json.loads(line) for line in tap.log.splitlines(keepends=True) if line[0] == "{" and line[-1] == "\n"
    ]


@pytest.mark.installed
def test_status_works_before_anything_has_run_and_creates_nothing(cluster):
    status = json.loads(cluster.ok("status", "--json"))

    assert (status["leader"], status["standbys"], status["fences"], status["workspaces"]) == (
        None,
        [],
        [],
        [],
    )
    assert "Leader: none" in cluster.run("status").stdout
    assert not cluster.home.state.exists()


@pytest.mark.installed
def test_status_shows_the_work_with_and_without_a_leader(cluster, leader, api):
    api.hold()
    api.queue("one", "two")
    wait_for(lambda: api.status["waiting"] == 2)

    assert cluster.status()["leader"].items() >= {"pid": leader.pid, "epoch": 1}.items()
    assert api.status == {
        "name": "api",
        "slot": "A",
        "path": str(api.path),
        "online": True,
        "pid": api.process.pid,
        "chat_id": cluster.chat_id,
        "thread_id": api.topic.thread_id,
        "generation": 1,
        "state": "working",
        "waiting": 2,
        "unsent": 0,
        "title": "api",
        "closed": False,
        **dict.fromkeys(["archived", "pinned"], False),
        **dict.fromkeys(["machine", "settled_at", "snoozed_until"]),
        "project": "api",
        "remark": "2 waiting",
    }
    assert json.loads(cluster.ok("status", "--json")) == cluster.status()
    assert re.search(rf"A +api +working +2 +0 +{api.process.pid}", cluster.run("status").stdout)

    leader.kill()
    api.release()
    wait_for(lambda: len(api.started) == 3)
    assert cluster.status()["leader"] is None
    assert (api.status["state"], api.status["waiting"]) == ("offline", 0)
    assert json.loads(cluster.ok("status", "--json")) == cluster.status()


def test_the_tap_shows_both_directions_and_hides_text_unless_asked(cluster, api):
    plain, full, human = (
        listen(cluster, "--json"),
        listen(cluster, "--json", "--payloads"),
        listen(cluster, "--payloads"),
    )
    api.ask(f"secret \x9b[2J {cluster.sim.token}")
    for tap in (plain, full, human):
        tap.wait_for_log("ended")

    first = next(line for line in lines(plain) if line["kind"] == "deliveries")
    assert (
        first.items()
        >= {"direction": "out", "peer": "A:api", "kind": "deliveries", "items": ["prompt"]}.items()
    )
    assert (first["epoch"], first["generation"]) == (1, 1) and min(
        first["counter"], first["size"], first["time"]
    ) > 0
    assert {line["direction"] for line in lines(plain)} == {"in", "out"}
    assert "secret" not in plain.log
    assert (
        next(line for line in lines(full) if line["kind"] == "deliveries")["payload"]["items"][0]["text"]
        == "secret \x9b[2J <token>"
    )
    assert re.search(
        r"out A:api +deliveries epoch=1 gen=1 counter=\d+ size=\d+ prompt .*secret \\x9b", human.log
    )
    assert human.stop(signal.SIGINT) == 0


def test_the_tap_filters_and_shows_refusals(cluster, api, wire):
    web = cluster.follow("web")
    chosen = listen(cluster, "--json", "--workspace", "b", "--kind", "prompt")
    refused = listen(cluster, "--json", "--kind", "refused")
    api.ask("one"), web.ask("two")
    wire().hello(key=b"k" * 32)

    assert wait_for(lambda: lines(refused))[0]["refused"].startswith("wrong-key")
    assert [(line["peer"], line["kind"]) for line in wait_for(lambda: lines(chosen))] == [
        ("B:web", "deliveries")
    ]


def test_a_stopped_tap_drops_lines_with_a_count_and_holds_nothing_up(cluster, api, wire):
    tap = listen(cluster, "--json", "--kind", "refused")
    tap.pause()
    peer = wire()
    peer.hello()
    for _ in range(500):
        peer.send({"kind": "ping"})  # Noise is no sign of life, and the leader drops a silent peer.
        peer.send({"kind": "noise"})
        peer.receive()
    assert api.ask("hi").text == "echo: hi"

    tap.resume()
    wait_for(lambda: sum(line.get("dropped", 1) for line in lines(tap)) == 1000)
    assert any("dropped" in line for line in lines(tap))


def test_the_tap_needs_the_key_and_a_leader(cluster):
    alone = cluster.run("tap")
    assert alone.returncode == 1 and "No leader is running" in alone.stderr

    cluster.lead()
    cluster.home.bus_key.write_text("ab" * 32)
    refused = cluster.run("tap")
    assert refused.returncode == 1 and "another bus key" in refused.stderr


@pytest.mark.parametrize(
    ("arguments", "env", "words"),
    [
        ("leader", {"TELEGRAM_BOT_TOKEN": ""}, "@BotFather"),
        ("leader", {"TELEGRAM_BOT_TOKEN": "123456:wrong"}, "wrong or revoked"),
        ("leader --owner @me", {}, "--owner must be a numeric"),
        ("follow", {}, "exactly one of"),
        ("follow --exec cat --agent pi", {}, "exactly one of"),
        ("follow --agent hal", {}, "claude, codex, gemini, opencode, pi"),
        ("follow nowhere --exec cat", {}, "no directory nowhere"),
        ("follow --exec 'cat", {}, "quotes"),
        ("follow --exec cat --name \x1b", {}, "on one line"),
        ("follow --handler handlers", {}, "module:function"),
        ("follow --handler nowhere:f", {}, "Cannot import nowhere"),
        ("follow --handler json:loads", {}, "async def loads"),
        ("tap --kind promt", {}, "prompt"),
        ("parked drop", {}, "--all"),
        ("--profile ../x status", {}, "plain name"),
    ],
)
def test_wrong_usage_exits_2_and_names_the_next_step(cluster, arguments, env, words):
    done = cluster.run(*arguments.split(), **env)

    assert done.returncode == 2
    assert words in done.stderr and "Traceback" not in done.stderr


@pytest.mark.long
@pytest.mark.installed
def test_the_demo_checks_itself_without_the_user_s_settings(cluster):
    done = cluster.run("demo", "--check", TOPICBUS_OWNER="not even a number")

    assert done.returncode == 0, done.stderr
    assert "All 3 workspaces answered" in done.stdout
    assert cluster.sim.calls() == []


@pytest.mark.long
def test_the_demo_serves_its_page_and_ctrl_c_leaves_nothing_behind(cluster):
    demo = cluster.spawn("demo", TMPDIR=str(cluster.root))
    demo.wait_for_log("Ctrl-C")
    children = psutil.Process(demo.pid).children(recursive=True)
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

    assert opener.open(re.search(r"Open (\S+)", demo.log)[1]).status == 200
    assert len(children) == 4 and len(list(cluster.root.glob("topicbus-demo-*"))) == 1
    assert demo.stop(signal.SIGINT) == 0
    assert not any(is_running(child.pid) for child in children)
    assert not list(cluster.root.glob("topicbus-demo-*"))
