"""What turns cost is recorded once, shown, and held to the day's budget."""

import time
from datetime import date, datetime

import pytest
from msgspec.structs import replace

from tests.leader.rig import SETTINGS
from topicbus_leader.model.budget import day_span
from topicbus_leader.store import bindings, records, spending
from topicbus_leader.store.spending import Spender
from topicbus_leader.turns import budget, pauses
from topicbus_leader.views import usage
from topicbus_leader.views.activity import summarize
from topicbus_leader.views.digest import compose, digest_as_json
from topicbus_protocol.items import Blocker, Spent, TurnOutcome
from topicbus_shared.base.money import Money, parse_budget

HOUR, DAY = 3600, 86_400
NOON = datetime(2030, 1, 15, 12).timestamp()


@pytest.fixture
def api(rig):
    rig.now = NOON
    set_budget(rig, 10)
    return rig.workspace("api").connect()


@pytest.fixture
def web(rig, api):
    return rig.workspace("web").connect()


def set_budget(rig, amount):
    """As a new leader with this setting does."""
    rig.settings = replace(SETTINGS, budget=parse_budget(amount))
    budget.begin_epoch(rig.tx, rig.settings)


def pass_time(rig, seconds):
    rig.now += seconds
    budget.enforce(rig.tx, rig.settings)
    pauses.resume_due(rig.tx)


def start(workspace, *prompts):
    for text in prompts:
        workspace.say(text)
    workspace.sync()
    assert workspace.start_turn()
    workspace.report()


def end(workspace, amount, agent="claude", currency="USD", tokens=1000, **fields):
    workspace.end_turn(tokens=tokens, spent=Spent(agent, amount, currency), **fields)
    workspace.report()


def spend(workspace, amount, **fields):
    start(workspace, "work")
    end(workspace, amount, **fields)


def notices(chat):
    return [message for message in chat.send_all() if message.thread_id is None]


def today(rig):
    return usage.report(rig.db, rig.now, rig.settings.budget).as_json()["today"]


@pytest.mark.parametrize(
    ("typed", "shown"),
    [
        *[(each, "$10.00") for each in (10, 10.0, "$10", " 10 usd", "10$", "US$10", "$10/day", "10 dollars")],
        ("7,50 €", "€7.50"),
        ("$1,000", "$1,000.00"),
        (".5", "$0.50"),
        ("CHF 20 a day", "20.00 CHF"),
        ("none", "None"),
    ],
)
def test_a_budget_is_read_as_people_write_it(typed, shown):
    assert str(parse_budget(typed)) == shown


@pytest.mark.parametrize("typed", [0, -1, True, "ten", "$10 EUR", "10/month", "10k", "nan", float("inf"), []])
def test_anything_else_is_refused(typed):
    with pytest.raises(ValueError):
        parse_budget(typed)


def test_a_turn_is_recorded_once_and_one_that_never_ran_is_not(rig, api):
    start(api, "a", "b")
    api.say("/clear")
    api.deliver()
    api.end_turn(tokens=5, spent=Spent("claude", 1.5, "usd"), cost="9.00 USD this session")
    api.report(ack_is_lost=True)
    api.report()

    assert [today(rig)[key] for key in ("turns", "tokens", "cost")] == [1, 5, {"USD": 1.5}]
    assert "done\n\n0 s · 5 tokens · $1.50" in rig.texts()


@pytest.mark.parametrize(
    ("amount", "currency"), [(-1, "USD"), (1e300, "USD"), (float("nan"), "USD"), (1, "<b>")]
)
def test_a_cost_that_cannot_be_true_is_no_cost(rig, api, amount, currency):
    spend(api, amount, currency=currency, tokens=2**62)

    assert [today(rig)[key] for key in ("tokens", "cost", "turns_without_cost")] == [None, None, 1]


def test_an_older_follower_s_totals_are_charged_by_their_rise(rig, api):
    spend(api, 1, cost="1.00 USD this session")
    for total in ("1.50", "3.00", "0.25"):
        start(api, "work")
        api.end_turn(cost=f"{total} USD this session")
        api.report()

    assert today(rig)["cost"] == {"USD": 3.25}


def test_the_user_is_told_once_at_80_percent_also_across_a_failover(rig, chat, api):
    spend(api, 7.99)
    assert notices(chat) == []
    spend(api, 0.01)
    set_budget(rig, 10)
    spend(api, 1)

    [warning] = notices(chat)
    assert "80% of today's budget is used: $8.00 of $10.00" in warning.text


def test_all_pause_after_their_running_turn_until_the_next_day(rig, chat, api, web):
    away = rig.workspace("away").connect()
    away.disconnect()
    start(web, "running", "next")
    start(api, "dear", "next")
    end(api, 12)
    [notice] = notices(chat)
    web.deliver()
    end(web, 1)
    new = rig.workspace("new").connect()
    for workspace in (away, new):
        workspace.say("next")
    away.connect()

    assert "used up: $12.00 of $10.00" in notice.text and "overshoot" in notice.text
    pass_time(rig, 12 * HOUR - 1)
    assert [each.run_all() for each in (api, web, away, new)] == [[]] * 4
    summary = summarize(rig.db, bindings.require(rig.db, api.id), rig.now, online=True)
    assert summary.activity == "idle" and "by the budget, 1 waiting" in summary.remark

    stale = dict(notice.buttons)
    pass_time(rig, 1)
    assert [each.run_all() for each in (api, web, away, new)] == [["next"]] * 4
    assert notices(chat) == [] and not notice.buttons
    spend(api, 10)
    assert rig.tap(*stale.values()) == "That pause is over."


def test_a_sleeping_workspace_is_not_woken_for_the_pause_or_its_end(rig, api, web):
    web.sync()
    web.disconnect()
    head = web.record.delivery_head
    spend(api, 10)
    assert records.workspace(rig.db, web.id).pause
    pass_time(rig, DAY)

    assert web.record.delivery_head == head
    web.say("hello")
    assert web.connect().run_all() == ["hello"]


def test_resume_frees_one_workspace_or_all_for_the_rest_of_the_day(rig, chat, api, web):
    spend(api, 10)
    [notice] = notices(chat)
    web.say("waits")
    assert "no limit for today" in chat.say("/resume", api.thread_id)[0].text
    spend(api, 5)
    set_budget(rig, 10)
    spend(api.connect(), 5)
    assert web.run_all() == [] and "except 1 that you resumed" in chat.say("/spend")[-1].text

    assert "Resumed all" in chat.tap(notice, "Resume all for today")
    assert web.run_all() == ["waits"]
    assert notices(chat) == [] and not notice.buttons
    spend(rig.workspace("new").connect(), 5)
    assert notices(chat) == []

    pass_time(rig, DAY)
    spend(api, 10)
    api.say("waits")
    assert api.run_all() == []


@pytest.mark.parametrize(("amount", "goes_on"), [("none", True), (50, True), (5, False)])
def test_a_changed_budget_holds_at_once(rig, api, amount, goes_on):
    start(api, "dear", "next")
    end(api, 10)
    set_budget(rig, amount)

    assert api.run_all() == ["next"] * goes_on


@pytest.mark.parametrize("resets_in_s", [HOUR, 20 * HOUR])
def test_a_usage_limit_and_the_budget_must_both_end(rig, chat, api, resets_in_s):
    start(api, "dear", "next")
    end(api, 10, outcome=TurnOutcome.FAILED, blocker=Blocker("usage_limit", NOON + resets_in_s))
    assert any("The budget is used up too" in message.text for message in chat.send_all())

    pass_time(rig, min(resets_in_s, 12 * HOUR) + 5)
    assert api.run_all() == []
    pass_time(rig, 12 * HOUR)
    assert api.run_all() == ["dear", "next"]


def test_writing_again_after_a_failed_login_does_not_end_the_budget_s_pause(rig, chat, api):
    start(api, "dear")
    end(api, 10, outcome=TurnOutcome.FAILED, blocker=Blocker("credentials"))
    chat.say("again", api.thread_id)

    assert api.run_all() == []
    pass_time(rig, DAY)
    assert api.run_all() == ["again"]


def test_a_clock_that_was_a_day_ahead_and_is_put_right_pauses_again(rig, api):
    spend(api, 10)
    pass_time(rig, DAY)
    spend(api, 1)
    rig.now -= DAY
    spending.bring_back_from_future(rig.tx, rig.now)
    pass_time(rig, 1)
    api.say("waits")

    assert api.run_all() == [] and today(rig)["cost"] == {"USD": 11}


def test_a_day_ends_at_local_midnight_also_when_summer_time_begins(monkeypatch):
    with monkeypatch.context() as patched:
        patched.setenv("TZ", "CET-1CEST,M3.5.0,M10.5.0/3")
        time.tzset()
        first, following = day_span(date(2030, 3, 31))
    time.tzset()

    assert following - first == 23 * HOUR


def test_another_currency_does_not_count_and_the_user_is_told_once(chat, api):
    for _ in range(2):
        spend(api, 50, currency="EUR")

    assert [each.text for each in notices(chat)] == [
        "💸 The budget is in USD, so €50.00 today does not count."
    ]


def test_the_digest_has_the_cost_and_only_the_pauses_that_hold_work_up(rig, api, web):
    start(api, "dear", "next")
    end(api, 10)
    digest = compose(rig.db, rig.now)

    assert [need.workspace for need in digest.needs] == ["api"]
    assert digest_as_json(digest)["workspaces"][0]["costs"] == {"USD": 10}


def test_spend_shows_each_period_by_workspace_and_agent(rig, chat, api, web):
    assert chat.say("/spend")[-1].text.startswith("No turn has ended")
    for days, amount in ((30, 9), (20, 7), (3, 4), (0, 6.2)):
        rig.now = NOON - days * DAY
        spend(api, amount, tokens=1_250_000)
    spend(web, None, agent="codex", tokens=48_000)
    spend(web, 1.1, agent="opencode")

    today, week, month, remark = chat.say("/spend")[-1].text.split("\n\n")

    assert today.splitlines() == [
        "Today · $7.30 · 1.3M tokens · 3 turns",
        "▰▰▰▰▰▰▰▱▱▱ 73% of $10.00",
        "api         ████▎   $6.20  1.2M",
        "web         ▊       $1.10   49k",
        "by agent",
        "claude      ████▎   $6.20  1.2M",
        "opencode    ▊       $1.10  1.0k",
        "codex       no cost given   48k",
    ]
    assert week.startswith("7 days · $11.30 · 2.5M tokens · 4 turns\n···▅··█\napi ")
    assert month.startswith("30 days · $18.30 · 3.8M tokens · 5 turns\n")
    assert remark == "codex: no cost reported, so none is counted."


def test_many_workspaces_fit_one_message_at_a_phone_s_width(rig, chat, api):
    for number in range(200):
        spender = Spender(api.id if number else "gone", f"a-long-name-for-agent-{number}")
        rig.now = NOON - number % 30 * DAY
        spending.add(
            rig.tx, spender, str(number), 10**9, Money(number * 10**6, "USD") if number % 4 else None
        )
    rig.now = NOON

    [message] = chat.say("/spend")
    lines = "\n".join(message.marked("pre")).splitlines()
    assert "and 195 more" in lines and max(map(len, lines)) <= 34


def test_old_and_surplus_rows_are_deleted(rig, api, monkeypatch):
    def kept():
        spending.prune(rig.tx, rig.now)
        return [number for (number,) in rig.db.execute("SELECT number FROM spending")]

    spend(api, 1)
    pass_time(rig, spending.KEPT_DAYS * DAY + 1)
    for _ in range(3):
        spend(api, 1)
    assert sorted(kept()) == [2, 3, 4]
    monkeypatch.setattr(spending, "MAX_ROWS", 1)
    assert kept() == [4]
