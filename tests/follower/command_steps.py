"""Steps for tests of a check or a /run that takes as long as the test wants."""

from tests.follower.fakes import until

# It notes its pid beside the workspace, and waits there for a file that holds the rest of its script.
GATED = "echo $$ >> ../runs; until test -e ../go; do sleep 0.01; done; . ../go"


def go(follower, script="true"):
    (new := follower.path.parent / "go.new").write_text(script)
    new.rename(follower.path.parent / "go")


def runs(follower):
    file = follower.path.parent / "runs"
    return [int(pid) for pid in file.read_text().split()] if file.exists() else []


async def started(follower, number=1):
    """Waits for the nth run, and returns its pid."""
    return (await until(lambda: runs(follower)[number - 1 :], f"run number {number}"))[0]


async def settled(follower):
    """Waits until the follower has nothing to do, and the leader has its reports."""
    await until(lambda: not follower.turns.activity.work, "the follower to be quiet")
    head = await follower.db.write(
        "test", lambda tx: tx.db.execute("SELECT report_head FROM journal").fetchone()[0]
    )
    await until(lambda: len(follower.leader.reports) >= head, "its reports")
