"""Full disks, and stores and sockets that are damaged, wiped, restored or removed."""

import contextlib
import json
import shutil
import sqlite3
import subprocess
import sys
import time

import pytest

from tests.support.cluster import query, wait_for


def back_up(store):
    copy = store.with_name("backup")
    with (
        contextlib.closing(sqlite3.connect(store)) as source,
        contextlib.closing(sqlite3.connect(copy)) as target,
    ):
        source.backup(target)


def wipe(store):
    for file in store.parent.glob(f"{store.name}*"):
        file.unlink()


def restore(store):
    wipe(store)
    store.with_name("backup").rename(store)


def parked_texts(cluster):
    shown = [cluster.run("parked", "show", str(item["id"]), "--json") for item in cluster.status()["parked"]]
    return [json.loads(done.stdout)["text"] for done in shown]


@pytest.fixture
def filler(small_disk):
    return small_disk / "filler"


def test_on_a_full_disk_nothing_is_confirmed_and_work_resumes_by_itself(cluster, filler):
    cluster.lead()
    api = cluster.follow("api")
    api.hold()
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(20_000_000))
    api.release()
    # More than the write-ahead log can hold without growing.
    prompts = [f"{number} {'x' * 3500}" for number in range(120)]
    for text in prompts:
        api.say(text)

    cluster.has_problem("Free some disk space")
    wait_for(lambda: "disk is full" in "".join(message.text for message in cluster.outside_topics()))
    api.process.wait_for_log("Free some disk space")
    assert cluster.sim.pending_updates() > 0

    filler.unlink()
    api.hears("echo: 119")
    assert api.started == ["hold", *prompts]
    assert len(api.answers) == 121 and cluster.status()["problems"] == []


DAMAGE = {
    "overwritten": lambda data: b"not a database" * 100,
    "emptied": lambda data: b"",
    "cut short": lambda data: data[: len(data) // 2],
    "bad pages": lambda data: data[:-8192] + b"\xff" * 8192,
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_kept_and_nothing_starts_over(cluster, leader, api, damage):
    api.ask("hi")
    api.process.stop(), leader.stop()

    for store, command in (
        (cluster.home.store, ["leader"]),
        (api.journal, ["follow", "api", *api.arguments]),
    ):
        broken = DAMAGE[damage](store.read_bytes())
        store.write_bytes(broken)
        done = cluster.run(*command)
        assert done.returncode == 1
        assert f"{store} is damaged" in done.stderr and "Restore it" in done.stderr
        assert store.read_bytes() == broken


def test_a_store_from_a_newer_version_is_refused_untouched(cluster, leader, api):
    api.process.stop(), leader.stop()

    for store, command in (
        (cluster.home.store, ["leader"]),
        (cluster.home.store, ["status"]),
        (api.journal, ["follow", "api", *api.arguments]),
    ):
        query(store, "PRAGMA user_version = 99")
        before = store.read_bytes()
        done = cluster.run(*command)
        assert done.returncode == 1 and "newer topicbus" in done.stderr and "Upgrade" in done.stderr
        assert store.read_bytes() == before


@pytest.mark.parametrize("page", [0, 2], ids=["header", "owner"])
def test_a_dead_follower_s_damaged_journal_troubles_no_other_workspace(cluster, leader, api, page):
    web = cluster.follow("web")
    leader.stop(), api.process.kill()
    query(api.journal, "PRAGMA wal_checkpoint(TRUNCATE)")
    with api.journal.open("r+b") as file:
        file.seek(page * 4096)
        file.write(b"\xff" * 4096)
    cluster.lead()

    assert "is damaged" in cluster.has_problem("recovering api")
    assert web.ask("hi").text == "echo: hi"


def test_after_a_wiped_journal_what_may_have_started_is_parked(cluster, leader, api):
    api.hold()
    api.queue("admitted")
    api.process.stop()
    api.hears("interrupted"), leader.wait_for_log("api is offline")
    api.say("never sent")
    wait_for(lambda: api.status["waiting"] == 2)
    shutil.rmtree(api.journal.parent)

    api.start().hears("echo: never sent")
    assert api.saying("Parked 1 prompt")
    assert parked_texts(cluster) == ["admitted"]
    assert cluster.run("parked", "retry", "--all").stdout == "Retried 1 item.\n"
    api.hears("echo: admitted")
    assert (api.started, cluster.status()["parked"]) == (["hold", "never sent", "admitted"], [])


def test_a_restored_journal_reruns_nothing(cluster, leader, api):
    api.hold()
    api.queue("ran since")
    back_up(api.journal)
    api.release()
    api.hears("echo: ran since")
    api.hold()
    api.queue("in doubt")
    wait_for(lambda: api.status["waiting"] == 1)
    leader.stop(), api.process.kill()
    restore(api.journal)

    api.start(wait=False).process.wait_for_log("Waiting for a leader")
    cluster.lead()
    api.ask("new")
    assert api.started == ["hold", "ran since", "hold", "new"]
    assert parked_texts(cluster) == ["hold", "in doubt"]
    assert not api.saying("interrupted")


def test_a_restored_leader_store_reruns_nothing_and_loses_no_new_prompt(cluster, leader, api):
    api.hold()
    api.queue("ran since")
    back_up(cluster.home.store)
    api.release()
    api.ask("unknown to the backup")
    api.process.stop(), leader.stop()
    restore(cluster.home.store)

    cluster.lead()
    for text in ("new 1", "new 2"):  # These get delivery numbers that the journal has already seen.
        api.say(text)
    wait_for(lambda: cluster.sim.pending_updates() == 0)
    api.start().hears("echo: new 2")
    assert api.started == ["hold", "ran since", "unknown to the backup", "new 1", "new 2"]
    assert api.saying("store was wiped or restored")
    wait_for(lambda: api.status["state"] == "idle")


def test_after_a_wiped_leader_store_the_queue_runs_and_its_answers_arrive(cluster, leader, api):
    api.hold()
    api.queue("waiting")
    leader.stop()
    cluster.home.store.unlink()

    cluster.lead()
    api.hears("store was wiped")
    api.release()
    api.ask("new")
    assert api.answers == ["echo: hold", "echo: waiting", "echo: new"]


def test_a_removed_socket_and_key_are_made_again(cluster, leader, api):
    cluster.stand_by()
    shutil.rmtree(cluster.home.socket.parent)
    cluster.home.bus_key.unlink()

    assert cluster.follow("web").ask("hi").text == api.ask("hi").text == "echo: hi"
    assert cluster.status()["leader"]["pid"] == leader.pid


def test_a_removed_lock_never_leaves_two_leaders(cluster, leader, api):
    with contextlib.closing(sqlite3.connect(cluster.home.store, isolation_level=None, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")  # Paused within a commit of its own, it would keep the next one out.
        leader.pause()
    cluster.home.leader_lock.unlink()
    second = cluster.lead()
    leader.resume()

    assert leader.exit_status() == 1
    assert api.ask("hi").text == "echo: hi"
    assert cluster.status()["leader"]["pid"] == second.pid


def test_processes_whose_store_is_removed_under_them_stop_and_say_so(cluster, leader, api):
    for store, process in ((api.journal, api.process), (cluster.home.store, leader)):
        wipe(store)
        assert process.exit_status() == 1 and "was removed" in process.log


def test_a_leader_that_starts_on_a_full_disk_says_so_and_waits(cluster, filler):
    first = cluster.lead()
    # With an empty write-ahead log, even the smallest commit needs space.
    code = (
        f"import sqlite3; sqlite3.connect('{cluster.home.store}').execute('PRAGMA wal_checkpoint(TRUNCATE)')"
    )
    subprocess.run([*cluster.wrapper, sys.executable, "-c", code], check=True)
    first.kill()
    with pytest.raises(OSError, match="No space"):
        filler.write_bytes(bytes(20_000_000))
    began = time.monotonic()
    leader = cluster.spawn("leader")

    wait_for(lambda: "disk is full" in "".join(message.text for message in cluster.outside_topics()))
    filler.unlink()
    cluster.wait_for_leader(leader, began)
