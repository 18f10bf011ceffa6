"""Passing a workspace's waiting prompts to another, with /move or `topicbus move`."""

from tests.support.cluster import CONTAINER, need_namespaces, wait_for


def test_a_live_follower_hands_its_waiting_prompts_to_the_end_of_another_queue(cluster, api):
    web = cluster.follow("web")
    api.hold(), web.hold()
    web.queue("own")
    api.queue("one", "two")

    done = cluster.run("move", "api", "B")
    assert (done.returncode, done.stdout) == (0, "Moved 2 waiting prompts from api to web.\n")
    assert [each["waiting"] for each in cluster.status()["workspaces"]] == [0, 3]
    assert "• one\n• two" in web.hears("came here from api").text

    api.release(), web.release()
    web.hears("echo: two"), api.ask("after")
    assert (api.started, web.started) == (["hold", "after"], ["hold", "own", "one", "two"])


def test_a_dead_follower_s_queue_is_handed_off_from_the_chat_and_can_come_back(cluster, api):
    web = cluster.follow("web")
    api.hold(), web.hold()
    api.queue("admitted")
    api.process.kill()
    api.say("never sent")

    api.say("/move web")
    api.hears("Moved 2 waiting prompts")
    api.start()
    cluster.user.say("/move B a")
    api.hears("echo: never sent")
    assert (api.started, web.started) == (["hold", "admitted", "never sent"], ["hold"])


def test_a_follower_that_cannot_be_proved_dead_keeps_what_its_journal_holds(cluster, leader):
    need_namespaces()
    api, web = cluster.workspace("api").start(wrapper=CONTAINER), cluster.follow("web")
    api.hold()
    api.queue("admitted")
    api.process.kill()
    api.hears("is offline")
    api.say("never sent")
    wait_for(lambda: api.status["waiting"] == 2)

    done = cluster.run("move", "api", "web")
    assert done.returncode == 1
    assert "Moved 1" in done.stderr and "keeps 1 prompt" in done.stderr and "unverifiable" in done.stderr
    api.start(wrapper=CONTAINER).hears("echo: admitted"), web.hears("echo: never sent")
    assert (api.started, web.started) == (["hold", "admitted"], ["never sent"])


def test_a_handoff_that_makes_no_sense_is_refused(cluster, leader, api):
    for target, words in (("api", "Both are api"), ("nowhere", "There are: A api")):
        done = cluster.run("move", "A", target)
        assert done.returncode == 1 and words in done.stderr
    assert "/move FROM TO" in api.ask("/move").text
    assert "No workspace is named my web" in api.ask("/move “my web”").text

    leader.stop()
    assert "No leader is running" in cluster.run("move", "A", "B").stderr
