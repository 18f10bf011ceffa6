"""/new, transcripts and retention."""

import json

from tests.support.cluster import SCRIPTED, is_running, query, wait_for


def test_new_replaces_the_session_in_the_same_topic_under_a_new_generation(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.ask("one")
    before = agent.status
    assert "takes no text" in agent.ask("/new and do this").text
    agent.say("/new")

    assert agent.ask("remember").text == "earlier:"
    after = wait_for(lambda: (status := agent.status)["online"] and status)
    assert (after["slot"], after["thread_id"], after["generation"]) == ("A", before["thread_id"], 2)
    assert len(agent.saying("New session")) == 1 and len(list(agent.path.glob("*.session"))) == 2


def test_new_stops_the_running_turn_and_nothing_of_the_old_session_follows_its_notice(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    request = agent.ask("ask")
    agent.say("remember"), agent.say("/new")
    notice = agent.hears("New session")
    cluster.user.tap(request, "Allow once")
    agent.say("tools")
    wait_for((agent.path / "pids.json").exists)
    agent.say("/new")
    wait_for(lambda: len(agent.saying("New session")) == 2)

    assert not any(map(is_running, json.loads((agent.path / "pids.json").read_text())))
    assert "1 waiting prompt" in notice.text
    later = [
        message.text.split("\n")[0] for message in agent.messages if message.message_id > notice.message_id
    ]
    assert later[:2] == ["earlier:", "⏹ Stopped."] and len(later) == 3


def test_new_waits_for_an_offline_follower(cluster, leader):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.ask("one")
    agent.process.stop()
    agent.say("/new")
    assert "under way" in agent.ask("/new").text

    assert agent.start().ask("remember").text == "earlier:"
    assert len(agent.saying("New session")) == 1


def test_history_prints_markdown_or_json_with_no_leader(cluster, leader, api):
    api.ask("two\nlines \x9b2J"), api.ask("raise boom")
    leader.stop()

    turns = json.loads(cluster.run("history", "A", "--json").stdout)["turns"]
    assert [(turn["prompt"], turn["state"]) for turn in turns] == [
        ("two\nlines \x9b2J", "answered"),
        ("raise boom", "failed"),
    ]
    assert turns[0]["answer"].startswith("echo: two") and turns[0]["sent_at"] <= turns[0]["ended_at"]
    markdown = cluster.run("history", "api").stdout
    assert (
        markdown.startswith("# api")
        and "> two\n> lines \\x9b2J" in markdown
        and "ValueError: boom" in markdown
    )
    missing = cluster.run("history", "web")
    assert missing.returncode == 1 and "There are: A api" in missing.stderr


def test_finished_rows_and_old_transcripts_are_pruned_but_open_work_is_not(cluster, leader, api):
    def count(store, table):
        return query(store, f"SELECT count(*) FROM {table}")

    api.ask("old"), api.ask("recent")
    cluster.ok("workspace", "pin", "api")
    api.hold()
    wait_for(lambda: count(cluster.home.store, "deliveries") + count(api.journal, "reports") == 0)
    leader.stop()
    old_events = "events WHERE body LIKE '%old\"%' AND body NOT LIKE '%hold%'"
    assert all(count(cluster.home.store, rows) for rows in (old_events, "receipts"))
    assert count(cluster.home.store, "messages") > 1
    query(cluster.home.store, "UPDATE turns SET ended_at = ended_at - 10 * 86400 WHERE number = 1")
    query(cluster.home.store, "UPDATE messages SET at = at - 8 * 86400")
    query(cluster.home.store, "UPDATE receipts SET at = at - 31 * 86400")
    cluster.lead(TOPICBUS_TRANSCRIPT_DAYS="7")

    wait_for(lambda: (count(cluster.home.store, "messages"), count(cluster.home.store, "receipts")) == (1, 0))
    turns = json.loads(cluster.run("history", "api", "--json").stdout)["turns"]
    assert [turn["prompt"] for turn in turns] == ["recent", "hold"]
    assert count(cluster.home.store, old_events) == 0
