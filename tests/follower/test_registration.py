"""Registration: the backlog, reconnecting, leaving, and the record that a follower has registered."""

import os

from msgspec.structs import replace

from tests.follower.fakes import Follower, until
from topicbus_follower.ownership import has_registered, record_registration
from topicbus_follower.plan import OnExit
from topicbus_protocol.items import Ended, Notice, Prompt, SkipPrompt, Started, StopFollower, TurnOutcome
from topicbus_protocol.messages import Done, Goodbye
from topicbus_shared.process.birth import own_birth


async def test_no_turn_starts_until_the_whole_backlog_is_admitted(tmp_path):
    follower = Follower(tmp_path)
    follower.leader.backlog_end = 3
    async with follower.running():
        await follower.leader.deliver(Prompt("a", "one"))
        await follower.leader.deliver(Prompt("b", "two"))
        assert not follower.turns.enabled.is_set()
        await follower.leader.deliver(SkipPrompt("a"))
        await follower.leader.ending("b")

    assert follower.runner.heard == ["two"]


async def test_a_turn_outlives_its_connection_and_is_reported_once(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.hold("a")
        follower.leader.drop_connection()
        follower.runner.released.set()
        await until(lambda: follower.leader.registrations == 2, "a second registration")

        assert (await follower.leader.ending("a")).outcome is TurnOutcome.ANSWERED
        assert [type(report) for report in follower.leader.reports] == [Started, Ended]


async def test_a_message_that_a_follower_has_no_use_for_is_ignored(tmp_path):
    async with Follower(tmp_path).running() as follower:
        follower.leader.push(Done("hello"))

        assert (await follower.ask("a", "one")).text == "echo: one"
        assert follower.leader.registrations == 1


async def test_a_follower_stops_only_when_the_order_names_its_own_process(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.leader.deliver(StopFollower(replace(own_birth(), started_s=0.0)))
        assert not follower.registration.told_to_stop.is_set()

        await follower.leader.deliver(StopFollower(own_birth()))
        assert follower.registration.told_to_stop.is_set()


async def test_a_clean_exit_says_goodbye_after_the_last_reports(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.ask("a", "one")
        follower.host.notify("last")
        await follower.host.remember("key", "value")  # Writes keep their order, so the notice is on disk.
        await follower.registration.leave(OnExit.DELETE)

    assert (follower.leader.reports[-1], follower.leader.goodbyes) == (Notice("last"), [Goodbye("delete")])


async def test_an_exit_after_an_error_says_no_goodbye(tmp_path):
    async with Follower(tmp_path).running() as follower:
        await follower.ask("a", "one")
        await follower.registration.leave(None)

    assert follower.leader.goodbyes == []


async def test_the_journal_shows_which_process_has_registered(tmp_path):
    follower = Follower(tmp_path)
    assert not has_registered(follower.state_directory, os.getpid())
    async with follower.running():
        await follower.turns.enabled.wait()
        assert has_registered(follower.state_directory, os.getpid())
        assert not has_registered(follower.state_directory, os.getpid() + 1)

        earlier_with_this_pid = replace(own_birth(), boot="an earlier boot")
        await follower.db.write("test", lambda tx: record_registration(tx, earlier_with_this_pid))
        assert not has_registered(follower.state_directory, os.getpid())
