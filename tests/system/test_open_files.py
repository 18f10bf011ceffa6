"""A leader that may open only few files."""

import contextlib
import socket
import time

from tests.support.cluster import wait_for


def limited(flags):
    return ("sh", "-c", f'ulimit {flags}; exec "$@"', "sh")


def test_a_promoted_leader_raises_its_limit_and_the_agent_keeps_the_user_s(cluster):
    api = cluster.workspace("api", "--exec", "sh -c 'ulimit -Sn'", promote=True)
    api.start(wrapper=limited("-Sn 100"))
    assert api.ask("how many?").text == "100"

    with contextlib.ExitStack() as stack:
        for _ in range(120):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(cluster.home.socket))
        assert api.ask("and now?").text == "100"
        assert (cluster.status()["leader"]["epoch"], cluster.status()["problems"]) == (1, [])


def test_at_its_hard_limit_the_leader_refuses_a_follower_and_serves_all_else(cluster):
    began = time.monotonic()
    leader = cluster.wait_for_leader(cluster.spawn("leader", wrapper=limited("-n 64")), began)
    admitted = []
    while True:
        late = cluster.workspace(f"w{len(admitted)}").start(wait=False)
        late.process.wait_until(lambda: late.is_online() or "open files" in late.process.log, "a verdict")  # noqa: B023
        if not late.is_online():
            break
        late.hears("slot")
        admitted.append(late)
    assert "limit of 64 open files" in late.process.log and "ulimit -Hn" in cluster.has_problem("open files")

    with contextlib.ExitStack() as stack:
        for _ in range(70):
            stack.enter_context(socket.socket(socket.AF_UNIX)).connect(str(cluster.home.socket))
        assert [each.ask("hi").text for each in admitted] == ["echo: hi"] * len(admitted)
        cluster.ok("send", "w0", "from a terminal")
        admitted[0].hears("echo: from a terminal")

    for each in admitted[1:]:
        each.process.stop()
    assert late.ask("at last").text == "echo: at last"
    cluster.home.socket.unlink()
    wait_for(cluster.home.socket.exists)
    wait_for(lambda: not cluster.status()["problems"])
    assert leader.stop() == 0
