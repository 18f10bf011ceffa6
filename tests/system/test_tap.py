"""`topicbus tap`, which shows the envelopes on the bus."""

import json
import re
import signal

from tests.support.cluster import wait_for


def listen(cluster, *flags):
    tap = cluster.spawn("tap", *flags)
    tap.wait_for_log("Listening")
    return tap


def lines(tap):
    return [
        json.loads(line) for line in tap.log.splitlines(keepends=True) if line[0] == "{" and line[-1] == "\n"
    ]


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


def test_a_capture_reads_back_as_it_was_shown(cluster, api):
    capture = cluster.root / "capture"
    tap = cluster.spawn("tap", "--payloads", "--save", str(capture))
    tap.wait_for_log("Listening")
    api.ask("secret words")
    tap.wait_for_log("echo: secret words")
    tap.stop(signal.SIGINT)

    assert cluster.ok("tap", "--read", "capture", "--payloads").startswith(tap.log.partition("\n")[2])
    [line] = cluster.ok("tap", "--read", "capture", "--workspace", "API", "--kind", "prompt").splitlines()
    assert "deliveries" in line and "secret" not in line and capture.stat().st_mode & 0o777 == 0o600
    capture.write_text("{")
    assert "Line 1" in cluster.refused("tap", "--read", "capture")
