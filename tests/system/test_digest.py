"""The digest with real processes: in the chat, in a terminal, on a schedule and through a failover."""

import json


def test_each_turn_is_in_one_digest_wherever_that_is_asked_for(cluster, leader, repo):
    repo.ask("sh echo two > a; printf 'x\\ny\\n' > new")
    [news] = json.loads(cluster.ok("digest", "--json"))["workspaces"]
    assert (news["finished"], news["files"], news["added"], news["removed"]) == (1, 2, 3, 1)
    assert "2 file changes, +3 −1" in repo.ask("/digest").text

    repo.ask("second")
    attached = cluster.ok("attach", repo.name, stdin="/digest\n")
    assert "☕ 1 finished" in attached and "“second” → echo: second" in attached

    repo.ask("third")
    card = repo.ask("/digest every day 8:00")
    assert "It repeats every day at 08:00" in card.text
    leader.kill()
    assert "“third”" in cluster.ok("digest")
    cluster.lead()
    cluster.user.tap(card, "Run now")
    assert repo.hears("“third” → echo: third").text.startswith("☕ 1 finished")

    repo.say("/digest in 1s")
    assert repo.hears("☕ Nothing new").silent
    assert cluster.ok("digest").startswith("☕ Nothing new")
