"""/ship, while the follower is armed to die."""

import os

from tests.chaos.scenarios import UNCHECKED
from tests.support.cluster import git, make_repository
from tests.support.shipping import LINK, add_forge_program, add_hook, add_identity, add_remote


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

    def tap(label):
        [card] = rig.until(lambda: [each for each in api.messages if label in each.buttons])
        rig.until(lambda: api.status["online"])
        cluster.user.tap(card, label)

    api.say("/ship Fix it")
    steps = {"commit": "Commit to a new branch", "push": "Push", "request": "Open a pull request"}
    for step, label in steps.items():
        tap(label)
        if rig.point == f"ship.{step}:before":
            tap("Try again")
    rig.until(lambda: api.saying(LINK) and rig.crashed)

    assert len(api.saying("cut short")) == rig.point.endswith("before")
    assert len(api.saying("✅ Committed")) == len(api.saying("✅ Pushed")) == 1
    assert git(remote, "log", "--format=%s", "fix-it") == "Fix it\nfirst\n"
    assert git(path, "status", "--short", "--branch") == "## fix-it...origin/fix-it\n"
    assert (remote / "pushes").read_text() == "push\n"
    assert (forge / "created").read_text().count("pr create") == 1
    return UNCHECKED
