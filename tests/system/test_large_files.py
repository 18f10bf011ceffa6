"""Large files and backups, on a disk with little room and when their writer is killed."""

import os
import signal

import pytest

from tests.support.cluster import wait_for


def leftovers(folder):
    return list(folder.rglob(".topicbus-*"))


def test_what_the_disk_has_no_room_for_is_refused_and_every_workspace_goes_on(cluster, small_disk):
    leader = cluster.lead()
    api, web = cluster.follow("api"), cluster.follow("web")
    (api.path / "big.bin").write_bytes(bytes(20_000_000))
    (api.path / "small.txt").write_text("small")

    refusal = cluster.refused("agent", "send-file", str(api.path / "big.bin"), "--workspace", "api")
    assert "big.bin was not sent" in refusal and "70 MB are needed" in refusal
    assert "big.bin was not sent" in api.ask("send big.bin").text
    api.say("send small.txt")
    assert api.hears("as asked").attachment and web.ask("hi").text == "echo: hi"

    (small_disk / "filler").write_bytes(bytes(7_000_000))
    assert "MB free" in cluster.refused("backup", str(cluster.home.state / "copy.tgz"))
    cluster.ok("backup", str(cluster.root / "elsewhere.tgz"))
    assert leftovers(small_disk) == leftovers(cluster.root) == []
    assert "Cannot write" not in leader.log + web.process.log


def test_an_accepted_file_outlives_its_leader_in_a_backup_and_then_its_space_comes_back(cluster, leader, api):
    def store_bytes():
        return sum(file.stat().st_size for file in cluster.home.state.glob("leader.db*"))

    outage = cluster.sim.fail("502", "sendDocument", times=None)
    (api.path / "big.bin").write_bytes(data := os.urandom(6_000_000))
    api.say("send big.bin")
    wait_for(lambda: outage.hits)
    api.process.stop(), leader.kill()
    cluster.ok("backup", "copy.tgz")
    for store in (*cluster.home.state.glob("leader.db*"), cluster.home.state / "workspaces"):
        store.rename(cluster.root / store.name)
    cluster.ok("restore", "copy.tgz")
    assert store_bytes() > len(data)

    outage.clear()
    cluster.lead()
    assert cluster.sim.file_data(api.hears("as asked")) == data
    wait_for(lambda: store_bytes() < 2_000_000)


def test_a_killed_backup_or_restore_leaves_nothing_that_the_next_one_does_not_remove(cluster, leader, api):
    def die(command, point):
        assert cluster.run(command, str(archive), TOPICBUS_CRASH_AT=point).returncode == -signal.SIGKILL

    archive = api.path / "backups" / "copy.tgz"
    archive.parent.mkdir()
    api.process.stop(), leader.stop()
    for point in ("backup.pack:before", "backup.pack:after:2"):
        die("backup", point)
        assert len(leftovers(cluster.home.state)) == 1
        assert not archive.exists() and not (hasattr(os, "O_TMPFILE") and leftovers(api.path))
    cluster.ok("backup", str(archive))
    assert leftovers(cluster.root) == []

    for store in (*cluster.home.state.glob("leader.db*"), cluster.home.state / "workspaces"):
        store.rename(cluster.root / store.name)
    die("restore", "restore.move:before")
    assert leftovers(cluster.home.state)
    cluster.ok("restore", str(archive))
    assert leftovers(cluster.root) == [] and cluster.home.store.exists()


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM], ids=["Ctrl-C", "SIGTERM"])
def test_a_stopped_restore_cleans_up_at_once(cluster, number):
    os.mkfifo(cluster.root / "slow.tgz")  # Opening it blocks, as a slow disk would.
    process = cluster.spawn("restore", str(cluster.root / "slow.tgz"))
    wait_for(lambda: list(cluster.home.state.glob(".topicbus-*/.gitignore")))

    assert process.stop(number) == 128 + number
    assert leftovers(cluster.root) == []
