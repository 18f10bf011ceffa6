"""The bus, as a follower in another language meets it."""

import json
import os
import stat

import pytest

from tests.support.cluster import Workspace, wait_for


def reports(first, *items):
    return {"kind": "reports", "first": first, "items": list(items)}


def notice(text):
    return {"kind": "notice", "text": text}


def topic_of(cluster, name):
    return Workspace(cluster, name, None, ())


def test_a_follower_written_from_the_specification_answers_a_prompt(cluster, leader, wire):
    peer = wire()
    terms = peer.register("alien")
    alien = topic_of(cluster, "alien")
    assert (terms["slot"], terms["epoch"], terms["generation"]) == ("A", 1, 1)
    assert terms["capabilities"] == ["turns"]

    alien.hears("slot A")
    prompt = alien.say("hello")
    batch = peer.receive()
    [item] = batch["items"]
    assert (batch["first"], item["kind"], item["text"]) == (1, "prompt", "hello")
    peer.send({"kind": "ack", "cursor": 1})
    started = {"kind": "started", "prompt_id": item["id"]}
    ended = {"kind": "ended", "prompt_id": item["id"], "outcome": "answered", "text": "hi"}
    for _ in range(2):  # A resend is harmless.
        peer.send(reports(1, started, ended))
        assert peer.receive() == {"kind": "ack", "cursor": 2}
    peer.send(reports(3, notice("done")))

    alien.hears("done")
    assert [m.text for m in alien.messages if m.reply_to == prompt.message_id] == ["hi"]


def test_bad_envelopes_are_refused_and_logged_and_change_nothing(cluster, leader, api, wire):
    peer = wire()
    peer.register("alien")
    good = peer.seal(reports(1, notice("first")))
    peer.socket.send_multipart(good)
    assert peer.receive()["kind"] == "ack"
    bad = reports(2, notice("smuggled"))

    def altered():
        frames = peer.seal(reports(2, notice("smuggler")))
        return [*frames[:2], frames[2].replace(b"smuggler", b"smuggled"), frames[3]]

    for reason, frames in [
        ("replayed", lambda: good),
        ("bad-signature", altered),
        ("stale-generation", lambda: peer.seal(bad, generation=0)),
        ("stale-epoch", lambda: peer.seal(bad, epoch=9)),
        ("oversized", lambda: peer.seal(reports(2, notice("smuggled" * 600_000)))),
        ("malformed", lambda: peer.seal(b"\xc1smuggled")),
        ("malformed", lambda: peer.seal(bad | {"first": "two"})),
        ("malformed", lambda: [b"envelope", b"smuggled"]),
        ("unknown-kind", lambda: peer.seal({"kind": "smuggled"})),
        ("out-of-order", lambda: peer.seal(bad | {"first": 3})),
        ("out-of-order", lambda: peer.seal({"kind": "ack", "cursor": 5})),
        ("unexpected", lambda: peer.seal({"kind": "move", "id": "m", "source": "A", "target": "B"})),
    ]:
        peer.socket.send_multipart(frames())
        assert peer.receive()["reason"] == reason
        assert f"Refused B:alien: {reason}" in leader.log

    peer.send(reports(2, notice("second")))
    alien = topic_of(cluster, "alien")
    alien.hears("second")
    assert [message.text for message in alien.messages[1:]] == ["first", "second"]
    assert api.ask("still there?").text == "echo: still there?"


def test_bad_handshakes_are_refused_before_any_topic_is_made(cluster, leader, wire):
    assert wire().hello(key=os.urandom(32)) == "wrong-key"
    assert wire().hello(versions=(2, 3)) == "incompatible"
    assert wire().register("a", capabilities=[])["reason"] == "incompatible"
    assert wire().register("b", requires=["telepathy"])["reason"] == "incompatible"
    assert wire().register("c\x1b[2J")["reason"] == "malformed"
    for frames, reason in (([b"hello"], "malformed"), ([b"", b"junk"], "no-session")):
        stranger = wire()
        stranger.socket.send_multipart(frames)
        assert stranger.receive()["reason"] == reason

    assert all(
        reason in leader.log for reason in ("wrong-key", "incompatible", "lacks telepathy", "no-session")
    )
    assert cluster.sim.topics(cluster.chat_id) == []
    assert cluster.status()["workspaces"] == []
    assert wire().hello(versions=(1, 9)) is None


def test_refusing_a_first_message_ends_the_connection_unless_it_was_unreadable(leader, wire):
    for message, reasons in [
        ({"kind": "halt", "workspace": "nowhere"}, ["rejected", "no-session"]),
        ({"kind": "ack", "cursor": 0}, ["unexpected", "no-session"]),
        ({"kind": "halt", "workspace": None}, ["malformed", "malformed"]),
    ]:
        peer = wire()
        peer.hello()
        for reason in reasons:
            peer.send(message)
            assert peer.receive()["reason"] == reason


def test_an_envelope_from_one_connection_is_worthless_on_another(leader, wire):
    first, second = wire(), wire()
    first.hello(), second.hello()
    second.socket.send_multipart(first.seal({"kind": "inspect"}))
    assert second.receive()["reason"] == "bad-signature"


def test_registering_again_ends_the_older_generation(cluster, leader, wire):
    old, new = wire(), wire()
    old.register("alien")
    assert new.register("alien")["generation"] == 2
    assert old.receive()["reason"] == "stale-generation"

    old.send(reports(1, notice("from the past")))
    assert old.receive()["kind"] == "refused"
    new.send(reports(1, notice("from the present")))
    alien = topic_of(cluster, "alien")
    alien.hears("from the present")
    assert not alien.saying("from the past")


def test_a_follower_cannot_end_another_workspace_s_turn(cluster, api, wire):
    prompt = api.hold()
    [turn_id] = [turn["id"] for turn in json.loads(cluster.ok("history", "api", "--json"))["turns"]]
    peer = wire()
    peer.register("alien")
    peer.send(reports(1, {"kind": "ended", "prompt_id": turn_id, "outcome": "answered", "text": "forged"}))
    assert peer.receive()["kind"] == "ack"

    api.release()
    assert api.reply_to(prompt).text == "echo: hold"


def test_an_unreadable_report_is_parked_and_blocks_nothing(cluster, leader, wire):
    peer = wire()
    peer.register("alien")
    peer.send(reports(1, {"kind": "dance"}, notice("after it")))

    topic_of(cluster, "alien").hears("after it")
    [item] = cluster.status()["parked"]
    assert (item["kind"], item["workspace"]) == ("report", "alien")


def test_deliveries_stop_at_the_window_until_they_are_acknowledged(cluster, leader, wire):
    peer = wire()
    peer.register("alien")
    alien = topic_of(cluster, "alien")
    alien.hears("slot A")
    for number in range(4):
        alien.say(str(number))
        assert peer.receive()["first"] == number + 1
    alien.say("beyond")
    wait_for(lambda: alien.status["waiting"] == 5)

    peer.send(reports(1, notice("a marker")))
    assert peer.receive()["kind"] == "ack"
    peer.send({"kind": "ack", "cursor": 1})
    assert peer.receive()["first"] == 5


@pytest.mark.parametrize("depth", [1, 30])
def test_the_key_and_the_socket_are_private_however_long_the_home(cluster, depth):
    cluster.configure(home=cluster.root.joinpath(*["folder"] * depth))
    cluster.lead()

    assert cluster.follow("api").ask("hi").text == "echo: hi"
    for path, mode in (
        (cluster.home.bus_key, 0o600),
        (cluster.home.store, 0o600),
        (cluster.home.socket.parent, 0o700),
    ):
        assert stat.S_IMODE(path.stat().st_mode) == mode


def test_a_follower_with_another_key_is_told_so(cluster, leader):
    cluster.home.bus_key.write_text(os.urandom(32).hex())
    follower = cluster.workspace("api").start(wait=False).process

    assert follower.exit_status() == 1
    assert "another bus key" in follower.log
