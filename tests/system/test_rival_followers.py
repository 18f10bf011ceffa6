"""Two processes that the leader cannot check on, with one journal that neither has locked."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.cluster import Workspace, wait_for


def register(peer, pid, **cursors):
    birth = {"host": "", "boot": "", "namespace": "", "pid": pid, "started_s": 1.0}
    position = {"journal_id": "j", "store_id": "", "delivery_cursor": 0, "report_acked": 0, "report_head": 0}
    return peer.register("alien", birth=birth, position=position | cursors)


def register_against(running, peer, pid, **cursors):
    """Registers `peer` while the follower on `running` pings."""
    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(register, peer, pid, **cursors)
        wait_for(lambda: running.send({"kind": "ping"}) or reply.done())
        return reply.result()


def report(peer, seq, text):
    peer.send({"kind": "reports", "first": seq, "items": [{"kind": "notice", "text": text}]})
    assert peer.receive() == {"kind": "ack", "cursor": seq}


@pytest.fixture
def alien(cluster, leader):
    return Workspace(cluster, "alien", None, ())


def test_a_replaced_follower_that_returns_is_rejected_even_after_a_restart(alien, wire):
    first, second = wire(), wire()
    register(first, 7)
    assert register(second, 8)["generation"] == 2
    assert first.receive()["reason"] == "stale-generation"

    for pid in (7, 9):
        refusal = register_against(second, wire(), pid)
        assert refusal.get("reason") == "rejected"
        assert all(words in refusal["detail"] for words in ("pid 8", "same journal", "Stop one", "lock"))

    report(second, 1, "still mine")
    second.socket.close()
    restarted = wire()
    assert register(restarted, 10, report_head=1)["generation"] == 3
    report(restarted, 2, "restarted")
    alien.hears("restarted")
    assert [message.text for message in alien.messages[1:]] == ["still mine", "restarted"]


def test_a_newcomer_that_is_behind_a_running_follower_is_not_taken_for_a_restore(alien, wire):
    running = wire()
    register(running, 7)
    alien.hears("slot A")
    alien.say("hello")
    assert running.receive()["kind"] == "deliveries"
    running.send({"kind": "ack", "cursor": 1})
    report(running, 1, "one")

    for cursors in ({"delivery_cursor": 1}, {"report_head": 1}):
        rival = register_against(running, wire(), 7, **cursors)  # As two containers could, they share a pid.
        assert rival.get("reason") == "rejected"

    report(running, 2, "two")
    alien.hears("two")
    assert [message.text for message in alien.messages[1:]] == ["one", "two"]


def test_a_restored_journal_gets_in_once_the_earlier_connection_ends(alien, wire):
    earlier = wire()
    register(earlier, 7)
    report(earlier, 1, "one")

    with ThreadPoolExecutor(1) as pool:
        reply = pool.submit(register, wire(), 8)
        assert earlier.socket.poll(30_000)  # The leader asks it for a ping.
        earlier.socket.close()
        assert reply.result()["generation"] == 2

    alien.hears("journal was wiped or restored")
