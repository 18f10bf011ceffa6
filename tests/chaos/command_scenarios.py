"""Scenarios for the crash points of a check and of /run."""

from tests.chaos.scenarios import UNCHECKED
from tests.support.cluster import HANDLER, make_repository


def checking(rig):
    make_repository(rig.cluster.root / "api")
    rig.lead()
    api = rig.follow("api", *HANDLER, "--check=grep one a")
    api.say("sh echo two > a")
    rig.until(lambda: rig.crashed and api.saying("The check failed") and api.status["online"])
    assert len(api.saying("The check failed")) == 1 and api.status["remark"] == "check failed"
    return UNCHECKED


def running(rig):
    make_repository(rig.cluster.root / "api")
    rig.lead()
    api = rig.follow("api", *HANDLER, "--allow-run")
    api.say("/run echo more >> a")
    rig.until(lambda: rig.crashed and (api.saying("Done in") or api.saying("was cut short")))
    rig.until(lambda: api.status["online"])
    api.say("/diff")
    rig.until(lambda: api.saying("+more") or api.saying("no changes"))
    assert len(api.saying("Done in") + api.saying("was cut short")) == 1
    assert (api.path / "a").read_text().count("more") == (rig.point != "errand.begin:after")
    return UNCHECKED
