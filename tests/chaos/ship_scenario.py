"""/ship, while the follower is armed to die."""

import os

from tests.chaos.scenarios import UNCHECKED
from tests.support.cluster import git, make_repository
from tests.support.shipping import LINK, add_forge_program, add_hook, add_identity, add_remote

_ONWARD = ("Commit to a new branch", "Push", "Open a pull request", "Try again")


def shipping(rig):
    """Each step happens once. If the kill came first, the user is told so, and has it tried again."""
    cluster, path = rig.cluster, rig.cluster.root / "api"
    make_repository(path)
    add_identity(path)
    remote, forge = add_remote(path), add_forge_program(cluster.root / "bin")
    add_hook(remote, "post-receive", "echo push >> pushes")
    cluster.env["PATH"] = f"{forge}{os.pathsep}{cluster.env['PATH']}"
    (path / "a").write_text("two\n")
    rig.lead()
    api = rig.follow("api")

    def offered():
        return [(each, label) for each in api.messages for label in _ONWARD if label in each.buttons]

    api.say("/ship Fix it")
    while rig.until(lambda: offered() or api.saying(LINK)) and not api.saying(LINK):
        for card, label in offered():
            rig.until(lambda: api.status["online"])
            cluster.user.tap(card, label)
            rig.until(lambda card=card: all(each.message_id != card.message_id for each, _ in offered()))
    rig.until(lambda: rig.crashed)

    if rig.point.startswith("ship."):
        assert len(api.saying("cut short")) == rig.point.endswith("before")
    assert len(api.saying("✅ Committed")) == len(api.saying("✅ Pushed")) == 1
    assert git(remote, "log", "--format=%s", "fix-it") == "Fix it\nfirst\n"
    assert git(path, "status", "--short", "--branch") == "## fix-it...origin/fix-it\n"
    assert (remote / "pushes").read_text() == "push\n"
    assert (forge / "created").read_text().count("pr create") == 1
    return UNCHECKED
