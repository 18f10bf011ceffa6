"""A follower in another network namespace, whose link to the leader is cut and mended."""

import os
import subprocess

import pytest

from tests.support.cluster import need_no_network, query, wait_for

pytestmark = pytest.mark.external


@pytest.fixture
def far_side(cluster):
    """The command that runs another on the far host."""
    need_no_network()
    holder = cluster.start(["unshare", "--net", "sleep", "600"])
    wait_for(lambda: os.readlink(f"/proc/{holder.pid}/ns/net") != os.readlink("/proc/self/ns/net"))
    there = ("nsenter", f"--target={holder.pid}", "--net")
    ip("link add near type veth peer name far netns", str(holder.pid))
    for side, device, host in (((), "near", 1), (there, "far", 2)):
        ip(f"address add 10.77.0.{host}/30 dev {device}", side=side)
        ip(f"link set {device} up", side=side)
    yield there
    ip("link delete near")


def ip(words, *more, side=()):
    subprocess.run([*side, "ip", *words.split(), *more], check=True)


def test_a_partition_loses_and_repeats_nothing(cluster, far_side):
    cluster.configure(listen="10.77.0.1:7465")
    leader = cluster.lead()
    far, near = cluster.join("far", wrapper=far_side), cluster.follow("near")
    far.hold()
    far.say("admitted")
    wait_for(
        lambda: (
            far.status["waiting"] == 1 and query(cluster.home.store, "SELECT count(*) FROM deliveries") == 0
        )
    )

    ip("link set far down", side=far_side)
    far.say("in flight")
    far.release()
    wait_for(lambda: far.started == ["hold", "admitted"])
    far.hears("is offline")
    far.say("after")
    assert near.ask("unaffected").text == "echo: unaffected"
    assert cluster.review()["candidates"] == [] and far.answers == []
    leader.kill()
    cluster.lead()
    far.process.wait_for_log("Waiting for a leader")
    ip("link set far up", side=far_side)

    far.hears("echo: after")
    assert far.started == ["hold", "admitted", "in flight", "after"]
    assert far.answers == [f"echo: {prompt}" for prompt in far.started] and not far.saying("interrupted")
