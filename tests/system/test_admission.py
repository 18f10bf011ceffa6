"""A registering workspace gets one slot and one topic, and keeps them."""

from tests.support.cluster import wait_for


def test_slots_and_topics_are_kept_across_restarts(cluster, leader, api):
    web = cluster.follow("web")
    before = [(w["name"], w["slot"], w["thread_id"]) for w in cluster.status()["workspaces"]]
    assert [each.stop() for each in (api.process, web.process, leader)] == [0, 0, 0]

    cluster.lead()
    web.start(), api.start()
    status = cluster.status()
    assert [(w["name"], w["slot"], w["thread_id"]) for w in status["workspaces"]] == before
    assert (status["leader"]["epoch"], status["workspaces"][0]["generation"]) == (2, 2)
    assert api.ask("again").text == "echo: again"
    assert len(cluster.sim.calls("createForumTopic")) == 2
    assert len(api.saying("slot A")) == 1


def test_a_second_follower_is_refused_even_through_a_symlink(cluster, api):
    (cluster.root / "link").symlink_to(api.path)
    second = cluster.run("follow", "link", "--exec", "cat")

    assert second.returncode == 1
    assert f"pid {api.process.pid}" in second.stderr and "--name" in second.stderr
    assert cluster.follow("review", "--exec", "cat", directory="api").ask("meow").text == "meow"
    assert api.ask("mine").text == "echo: mine"


def test_two_directories_of_one_name_get_topics_that_can_be_told_apart(cluster, api):
    cluster.follow("api", directory="other/api")

    wait_for(lambda: [topic.name for topic in cluster.sim.topics(cluster.chat_id)] == ["api", "api (B)"])
    assert "Use a slot" in cluster.run("move", "api", "B").stderr
