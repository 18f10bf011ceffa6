"""`history` and `events`, and how long what they show is kept."""

import json

from tests.support.cluster import query, wait_for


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


def test_events_can_be_followed_and_filtered(cluster, api):
    web = cluster.follow("web")
    following = cluster.spawn("events", "--follow", "--workspace", "api")
    web.ask("not this")
    api.ask("this \x1b[31m one")

    following.wait_for_log("turn.ended")
    kinds = [line.split()[3] for line in following.log.splitlines()]
    assert kinds == ["workspace.created", "turn.requested", "turn.started", "turn.ended"]
    assert "\x1b" not in following.log
