import pytest

from tests.postgres.hosts import HostMachine

pytestmark = pytest.mark.postgres


@pytest.mark.parametrize("ending", ["stop", "kill", "pause"])
def test_a_standby_takes_over_and_both_machines_keep_their_workspaces(cluster, ending):
    cluster.configure(lease=2, frozen_after=0)
    desk = HostMachine(cluster, "desk", is_first=True).start()
    attic = HostMachine(cluster, "attic").start()
    api, web = desk.follow("api"), attic.follow("web")
    assert [each.ask("one").text for each in (api, web)] == ["echo: one"] * 2

    getattr(desk.process, ending)()
    assert web.ask("two").text == "echo: two"
    assert "Leading" in attic.process.log

    desk.process.resume() if ending == "pause" else desk.start()
    assert api.ask("two").text == "echo: two"
    assert sorted(cluster.topic_names()) == ["api", "web"]
