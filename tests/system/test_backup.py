"""`topicbus backup` and `topicbus restore`."""

import tarfile

from tests.support.cluster import wait_for


def test_a_restored_backup_keeps_topics_and_history_and_runs_nothing_twice(cluster, leader, api):
    web = cluster.follow("web")
    api.ask("before")
    api.hold()
    api.queue("waiting")
    web.process.stop()
    web.say("while away")
    wait_for(lambda: web.status["waiting"])
    cluster.ok("backup", "copy.tgz")
    assert (cluster.root / "copy.tgz").stat().st_mode & 0o777 == 0o600 and cluster.status()["parked"] == []
    assert "in use or has stores" in cluster.refused("restore", "copy.tgz")
    api.release()
    web.start()
    wait_for(lambda: len(api.answers) == 3 and web.answers)
    for process in (api.process, web.process, leader):
        process.stop()
    for store in (*cluster.home.state.glob("leader.db*"), cluster.home.state / "workspaces"):
        store.rename(cluster.root / store.name)

    cluster.ok("restore", "copy.tgz")
    cluster.lead()
    assert api.start().ask("after").text == web.start().ask("after").text == "echo: after"
    assert (api.started, web.started) == (["before", "hold", "waiting", "after"], ["while away", "after"])
    assert len(cluster.status()["parked"]) == 3 and cluster.topic_names() == ["api", "web"]
    assert "echo: before" in cluster.ok("history", "api")


def test_restore_refuses_what_backup_did_not_make(cluster):
    (cluster.root / "junk").write_text("junk")
    with tarfile.open(cluster.root / "other.tar", "w") as tar:
        tar.add(cluster.root / "junk", "../junk2")

    assert "Cannot restore" in cluster.refused("restore", "junk")
    assert "not made by" in cluster.refused("restore", "other.tar")
    assert not cluster.home.store.exists() and not list(cluster.root.rglob("junk2"))
