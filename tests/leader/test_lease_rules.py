"""The rules of the lease that need no database."""

import pytest

from topicbus_leader.model.lease_rules import LeaseWatch, choose_successor
from topicbus_leader.telegram.client import BotClient, OutgoingFile
from topicbus_leader.telegram.results import CallOk, CallUnknown
from topicbus_shared.config.settings import Settings
from topicbus_simulator import Simulator


def test_a_first_look_waits_only_for_what_is_left():
    assert LeaseWatch().has_run_out(1, left_s=-60, lease_s=5, now=0)
    watch = LeaseWatch()
    assert [watch.has_run_out(1, 2, 5, now) for now in (0, 1.9, 2)] == [False, False, True]


@pytest.mark.parametrize("left_s", [-3600, 3600])
@pytest.mark.parametrize("gap_s", [0.2, 30])
def test_a_renewal_lasts_one_lease_whatever_the_databases_clock_says(left_s, gap_s):
    watch = LeaseWatch()
    watch.has_run_out(1, 5, 5, now=-gap_s)
    assert [watch.has_run_out(2, left_s, 5, now) for now in (0, 4.9, 5)] == [False, False, True]


def test_only_a_fresh_offer_makes_a_successor():
    stale = {b"never": 0, b"long ago": 900, b"before the clock was set back": 5000}
    assert choose_successor(stale, now=1000) is None
    assert choose_successor(stale | {b"able": 999}, now=1000) == b"able"


@pytest.mark.parametrize("method", ["sendMessage", "sendDocument"])
async def test_a_call_is_dropped_if_the_lease_runs_out_while_it_connects(method):
    with Simulator() as sim:
        client = BotClient(Settings(token=sim.token, api_url=sim.api_url), is_host=True)
        content = {"text": "hi"} if method == "sendMessage" else {"document": OutgoingFile("a", 1, [b"a"])}
        params = {"chat_id": sim.owner.id, **content}
        client.may_call = iter([True, False, False, True, True]).__next__
        late, timely = await client.call(method, params), await client.call(method, params)
        await client.close()

        assert late == CallUnknown("this leader's lease has run out") and isinstance(timely, CallOk)
        assert len(sim.messages(sim.owner.id)) == 1
