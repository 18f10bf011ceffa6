"""Today's `restore` takes a release's backup, and the restored home repeats nothing unasked."""

from tests.release.support.cluster import started, wait_until
from tests.release.support.released_home import ReleasedHome


def test_a_backup_restores_and_its_parked_prompts_can_be_run(release, cluster):
    cluster.run("restore", str(release / "backup.tar.gz"))

    assert (cluster.state / "config.toml").read_text() == "max_slots = 99\n"
    assert (cluster.state / "curve.key").read_text() == (release / "homes/home/curve.key").read_text()
    assert sorted(path.parent.name for path in cluster.state.glob("workspaces/*/journal.db")) == sorted(
        path.parent.name for path in release.glob("homes/home/workspaces/*/journal.sql")
    )

    home = ReleasedHome(release, cluster)
    home.relocate_restored_stores()
    cluster.lead()
    donor = cluster.follow("donor")
    assert donor.ask("after the restore").text == "echo: after the restore"
    assert started(donor) == ["after the restore"]
    donor.hears("kept before the checkpoint")
    never_sent = wait_until("an old message", lambda: cluster.workspace("agent").saying("never sent"))
    assert "(possible repeat)" in never_sent[0].text

    parked = [str(item["id"]) for item in cluster.json("parked") if item["workspace"] == "donor"]
    cluster.run("parked", "retry", *parked)
    donor.hears("echo: handed over second")
    assert started(donor) == ["after the restore", "handed over first", "handed over second"]
