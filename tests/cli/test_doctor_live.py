"""`topicbus doctor --live` against a Telegram that behaves as expected, and against ones that do not."""

import asyncio
import re

import pytest

from topicbus.doctor import scratch_topic
from topicbus.doctor.live import run_live_checks
from topicbus_shared.config.home import Home
from topicbus_shared.config.settings import Settings
from topicbus_simulator import Simulator


@pytest.fixture
def sim():
    with Simulator() as simulator:
        yield simulator


@pytest.fixture
def run(sim, tmp_path, monkeypatch):
    """Runs it with no pauses, and returns the findings by their check. Each run must be safe to share."""

    async def stopped(stop, seconds):
        return stop.is_set()

    sleep = asyncio.sleep
    monkeypatch.setattr(scratch_topic, "wait_for_event", stopped)
    monkeypatch.setattr(asyncio, "sleep", lambda seconds: sleep(0))

    def run(on_finding=lambda finding, stop: None, **fields):
        settings = Settings(token=sim.token, api_url=sim.api_url, owner=sim.owner.id, **fields)
        found, stop = {}, asyncio.Event()

        def report(finding):
            found[finding.check] = finding
            on_finding(finding, stop)

        asyncio.run(run_live_checks(Home(tmp_path / "config", tmp_path), settings, stop, report, print))
        private = rf"\d{{4}}|/|{sim.bot_username}|Team|127\.0|{re.escape(sim.token[-20:])}"
        assert re.findall(private, str(found)) == [] and sim.calls("getUpdates") == []
        return found

    return run


def failures(found):
    assert all(finding.ok or finding.fix for finding in found.values())
    return {check for check, finding in found.items() if not finding.ok}


def is_clean(sim, chat_id=None):
    return sim.topics(chat_id or sim.owner.id) == sim.messages(chat_id or sim.owner.id) == []


def test_every_behaviour_is_as_the_simulator_has_it(sim, run):
    private, group = run(), run(chat=(chat_id := sim.add_group("Team")), rich_messages=True)

    assert failures(private) == failures(group) == set()
    assert group.keys() - private.keys() == {"closed topic", "rich text"} and "gone: blank" in private
    assert is_clean(sim) and is_clean(sim, chat_id)
    assert all(call.params["disable_notification"] for call in sim.calls("sendMessage"))


def is_blank(params):
    return params["text"] == " "


@pytest.mark.parametrize(
    ("fault", "differing"),
    [
        ({"kind": "ignored", "method": "editForumTopic"}, {"same name", "gone: name"}),
        ({"kind": "400", "method": "editForumTopic", "reason": "TOPIC_ID_INVALID"}, {"same name"}),
        ({"kind": "400", "method": "editForumTopic", "reason": "TOPIC_NOT_MODIFIED"}, {"gone: name"}),
        ({"kind": "400", "reason": "message text is empty", "when": is_blank}, {"blank text", "gone: blank"}),
        ({"kind": "ignored", "method": "editMessageReplyMarkup"}, {"empty edit", "gone: edit"}),
        ({"kind": "ignored", "when": lambda params: params["entities"]}, {"formatting", "long links"}),
        ({"kind": "no_thread"}, {"send"}),
        ({"kind": "stray"}, {"send"}),
        ({"kind": "502", "method": "editMessageReplyMarkup"}, {"telegram"}),
        ({"kind": "429", "method": "editForumTopic", "retry_after": 3600}, {"telegram"}),
        ({"kind": "429", "method": "sendMessage", "times": 2}, set()),
        ({"kind": "lost_reply", "method": "deleteForumTopic", "times": 1}, set()),
    ],
)
def test_another_behaviour_is_reported_and_nothing_is_left(sim, run, fault, differing):
    sim.fail(**{"times": None} | fault)

    assert failures(run()) == differing and is_clean(sim)


def test_a_rename_notice_and_a_message_that_outlives_its_topic_are_reported(sim, run):
    sim.set_same_name_notices(True)
    found = run(lambda finding, stop: finding.check == "gone: edit" and sim.fail("stray"))

    assert failures(found) == {"same name", "gone: send"} and is_clean(sim)


def test_a_deletion_that_shows_late_is_waited_for(sim, run):
    def lag(finding, stop):
        if finding.check == "long links":
            sim.fail("400", "editForumTopic", reason="TOPIC_NOT_MODIFIED")
            sim.fail("400", "sendMessage", times=3, reason="text must be non-empty", when=is_blank)

    assert failures(run(lag)) == set()


def test_what_telegram_says_is_stripped_of_anything_private(sim, run):
    reason = f"no 'Team' for @{sim.bot_username} in {sim.owner.id} at /home/me with {sim.token}"
    sim.fail("400", "editForumTopic", reason=reason)

    assert "no … for … in … at … with <token>" in run()["same name"].text


def test_it_cleans_up_when_its_report_cannot_be_printed(sim, run):
    def close_pipe(finding, stop):
        if finding.check != "set-up":
            raise BrokenPipeError

    with pytest.raises(BrokenPipeError):
        run(close_pipe)
    assert sim.calls("createForumTopic") and is_clean(sim)


@pytest.mark.parametrize(
    ("kind", "method"), [("lost_reply", "createForumTopic"), ("502", "deleteForumTopic")]
)
def test_a_topic_that_it_cannot_remove_is_owned_up_to(sim, run, kind, method):
    sim.fail(kind, method, times=None)

    assert "clean-up" in failures(run()) and len(sim.topics(sim.owner.id)) == 1


def test_it_makes_no_topic_where_it_could_not_finish(sim, run):
    assert failures(run(chat=sim.add_group("Team", bot_admin=False))) == {"group rights"}
    sim.set_private_topics(False)
    assert "Threaded Mode" in run()["topics"].fix
    sim.set_chat_refusal(
        sim.owner.id, "group chat was upgraded to a supergroup chat", migrate_to_chat_id=-10012
    )
    assert failures(run()) == {"topics"}
    sim.stop()
    assert failures(run()) == {"telegram"}


def test_its_messages_have_no_backticks(sim, run):
    run()

    texts = [call.params["text"] for call in sim.calls("sendMessage")]
    assert texts and "`" not in "".join(texts)
