"""The pinned dashboard, and `status --watch`, which shows the same in a terminal."""

import re
import signal

import pytest

from tests.support.cluster import SCRIPTED, wait_for
from tests.support.terminal import Terminal


def dashboard(cluster, words=""):
    return wait_for(lambda: [m for m in cluster.outside_topics() if m.pinned and words in m.text])[0]


def test_the_dashboard_is_one_pinned_message_across_leaders(cluster):
    cluster.configure(dashboard="true")
    leader = cluster.lead()
    asking, busy = cluster.follow("asking", "--acp", SCRIPTED), cluster.follow("busy")
    cluster.follow("idle")
    cluster.follow("gone").process.stop()
    asking.ask("ask")
    busy.hold()
    watching = cluster.spawn("status", "--watch")

    first = dashboard(cluster, "1 needs you · 1 working · 1 idle · 1 offline")
    assert "Needs you\nA · asking\n" in first.text and first.silent
    watching.wait_for_log("Needs you (1)\n  A  asking\n\nWorking (1)\n  B  busy")
    leader.kill()
    cluster.lead()
    assert cluster.tap(first, "Settle") == "Settled idle."
    cluster.tap(first, "D gone …")
    card = wait_for(lambda: [m for m in cluster.outside_topics() if "Snooze 1 h" in m.buttons])[0]
    assert "Snoozed gone" in cluster.tap(card, "Snooze 1 h")

    assert (
        dashboard(cluster, "1 needs you · 1 working · 1 snoozed · 1 settled").message_id == first.message_id
    )
    watching.wait_for_log("Settled (1)\n  C  idle")
    cluster.user.say("/workspace snooze gone 1s")
    dashboard(cluster, "1 offline")


def test_the_dashboard_follows_titles_and_held_messages_and_a_request_is_answered_from_it(cluster):
    cluster.configure(dashboard="true")
    cluster.lead()
    agent = cluster.follow("api", "--acp", SCRIPTED)
    request = agent.ask("ask")
    agent.say("/name The shop")
    cluster.user.say("for nobody")

    cluster.tap(dashboard(cluster, "1 needs you · 1 held"), "A The shop …")
    card = wait_for(lambda: [m for m in cluster.outside_topics() if request.text in m.text])[0]
    cluster.tap(card, request.buttons[0])

    def current(copy):
        thread = cluster.sim.messages(copy.chat_id, copy.thread_id)
        return next(message for message in thread if message.message_id == copy.message_id)

    wait_for(lambda: not current(card).buttons and not current(request).buttons)
    dashboard(cluster, "1 held · 1 idle")


def test_in_a_terminal_the_status_is_redrawn_with_pinned_ones_first_until_ctrl_c(cluster, api):
    cluster.follow("web")
    with Terminal(cluster, "status", "--watch") as watch:
        watch.shows("Idle (2)")
        cluster.ok("workspace", "pin", "web")
        wait_for(lambda: re.search(r"\x1b\[2K.*web 📌\s+A +api", watch.screen, re.DOTALL))

        watch.popen.send_signal(signal.SIGINT)
        watch.shows("\x1b[?25h")  # The cursor is back.
        assert watch.popen.wait(40) == 0


@pytest.mark.long
@pytest.mark.parametrize(("in_group", "gap_s"), [(False, 2), (True, 10)], ids=["private chat", "forum"])
def test_a_burst_of_changes_costs_one_dashboard_edit_in_each_gap(cluster, in_group, gap_s):
    if in_group:
        cluster.use_group()
    cluster.configure(dashboard="true")
    cluster.lead()
    api = cluster.follow("api")
    api.hold()
    dashboard(cluster)
    sent = []

    def change_until_edited_twice():
        sent.append(api.say("one more"))  # The dashboard counts waiting prompts, so each is a change.
        edits = cluster.sim.calls("editMessageText")
        return len(edits) >= 2 and edits[:2]

    earlier, later = wait_for(change_until_edited_twice, 60, 0.25)
    assert later.at - earlier.at >= gap_s - 0.1
    assert earlier.params["text"] != later.params["text"] and len(sent) > 2


@pytest.mark.long
def test_a_group_s_dashboard_links_to_its_topics_and_comes_back_when_deleted(cluster):
    cluster.use_group()
    cluster.configure(dashboard="true")
    cluster.lead()
    api = cluster.follow("api")
    link = f"/{api.topic.thread_id}"  # The first version may be older than the topic.
    wait_for(lambda: any(each.get("url", "").endswith(link) for each in dashboard(cluster).entities))
    first = dashboard(cluster)

    cluster.user.delete(first)
    api.ask("/settle")
    assert dashboard(cluster, "1 settled").message_id != first.message_id
