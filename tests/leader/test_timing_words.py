"""A schedule's time, as people type it."""

import itertools
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from topicbus_leader.model import timing_words
from topicbus_shared.base import zones
from topicbus_shared.base.errors import ConfigError, Rejected

ZONE = "Europe/Berlin"


def at(words, fold=0):
    return datetime.fromisoformat(words).replace(tzinfo=ZoneInfo(ZONE), fold=fold).timestamp()


def shown(when):
    return datetime.fromtimestamp(when, ZoneInfo(ZONE)).strftime("%a %d %H:%M")


def first(count, typed, now):
    timing, due_at = timing_words.parse(typed, now, ZONE)
    return [due_at, *itertools.islice(timing.following(due_at), count - 1)]


NOW = at("2030-01-09 12:00")  # A Wednesday.


@pytest.mark.parametrize("gap", [" ", ": ", " : ", "\n", ":\n\n", " - ", ":"])
@pytest.mark.parametrize(
    ("when", "due", "words"),
    [
        ("tomorrow 9:00", "Thu 10 09:00", "once"),
        ("Tomorrow at 9", "Thu 10 09:00", "once"),
        ("9am", "Thu 10 09:00", "once"),
        ("9 PM", "Wed 09 21:00", "once"),
        ("at 18:30", "Wed 09 18:30", "once"),
        ("in 2h", "Wed 09 14:00", "once"),
        ("in 1 hour 30 min", "Wed 09 13:30", "once"),
        ("30s", "Wed 09 12:00", "once"),
        ("monday 9:00", "Mon 14 09:00", "once"),
        ("Jan 20 8:15", "Sun 20 08:15", "once"),
        ("20th of January at 8am", "Sun 20 08:00", "once"),
        ("2030-01-31 18:00", "Thu 31 18:00", "once"),
        ("9:00 America/New_York", "Wed 09 15:00", "once"),
        ("18:00 UTC", "Wed 09 19:00", "once"),
        ("9am EST", "Wed 09 15:00", "once"),
        ("18:00 utc+5:30", "Wed 09 13:30", "once"),
        ("every day 9:00", "Thu 10 09:00", "every day at 09:00"),
        ("daily at 9", "Thu 10 09:00", "every day at 09:00"),
        ("9am every day", "Thu 10 09:00", "every day at 09:00"),
        ("every day at 9:00 and 17:30", "Wed 09 17:30", "every day at 09:00 and 17:30"),
        ("every evening at 7", "Wed 09 19:00", "every day at 19:00"),
        ("every night at 2", "Thu 10 02:00", "every day at 02:00"),
        ("Every weekday 9:00", "Thu 10 09:00", "every weekday at 09:00"),
        ("weekdays at 9am", "Thu 10 09:00", "every weekday at 09:00"),
        ("every mon-fri 9:00", "Thu 10 09:00", "every weekday at 09:00"),
        ("every mon,thu 7pm", "Thu 10 19:00", "every Mon, Thu at 19:00"),
        ("every Tuesday and Friday at noon", "Fri 11 12:00", "every Tue, Fri at 12:00"),
        ("sundays 8:00", "Sun 13 08:00", "every Sun at 08:00"),
        ("every weekend 10:00", "Sat 12 10:00", "every Sat, Sun at 10:00"),
        ("every month on the 15th at 9:00", "Tue 15 09:00", "every month on day 15 at 09:00"),
        ("every 2 hours", "Wed 09 14:00", "every 2 hours"),
        ("every 90m", "Wed 09 13:30", "every 90 minutes"),
        ("hourly", "Wed 09 13:00", "every hour"),
        ("0 9 * * 1-5", "Thu 10 09:00", "at 09:00 on Monday through Friday (0 9 * * 1-5)"),
        ("cron “*/15 * * * *”", "Wed 09 12:15", "every 15th minute of every hour (*/15 * * * *)"),
        ("0 18 * * * UTC", "Wed 09 19:00", "at 18:00 every day (0 18 * * *)"),
        ("tonight at 2", "Thu 10 02:00", "once"),
        ("tonight at midnight", "Thu 10 00:00", "once"),
        ("at 11 tonight", "Wed 09 23:00", "once"),
        ("tomorrow night at 2", "Fri 11 02:00", "once"),
        ("tomorrow at 7 in the evening", "Thu 10 19:00", "once"),
        ("9am next monday", "Mon 14 09:00", "once"),
        ("at 9 o’clock", "Thu 10 09:00", "once"),
        ("at 0900", "Thu 10 09:00", "once"),
        ("2030-01-31", "Thu 31 09:00", "once"),
        ("9am New York time", "Wed 09 15:00", "once"),
        ("9am my time", "Thu 10 09:00", "once"),
        ("every day at 11 at night", "Wed 09 23:00", "every day at 23:00"),
        ("every friday night at 1", "Sat 12 01:00", "every Sat at 01:00"),
        ("0 9 L * *", "Thu 31 09:00", "at 09:00 on the last day of every month (0 9 L * *)"),
        ("@daily", "Thu 10 00:00", "at 00:00 every day (0 0 * * *)"),
    ],
)
def test_the_time_ends_where_the_text_begins(when, due, words, gap):
    text = "monitor it: see https://example.org at 10:30\n  and report"
    (timing, due_at), start = timing_words.split(typed := when + gap + text, NOW, ZONE)

    assert (shown(due_at), timing.words, typed[start:]) == (due, words, text)


@pytest.mark.parametrize(
    ("typed", "text"),
    [
        ("in 2h: 3 tests fail", "3 tests fail"),
        ("tomorrow 9:00 3 tests fail", "3 tests fail"),
        ("9am: daily report", "daily report"),
        ("9am every test must pass", "every test must pass"),
        ("every day 9:00 morning report", "morning report"),
        ("9am\n- one\n- two", "- one\n- two"),
        ("0 9 * * * 5 things", "5 things"),
        ("9am etc/hosts is wrong", "etc/hosts is wrong"),
        ("9am today's news", "today's news"),
        ("Tomorrow at 9. Run it", "Run it"),
        ("every day 9:00; run it", "run it"),
        ("9am build time is too long", "build time is too long"),
        ("30: run it", "run it"),
    ],
)
def test_a_text_may_begin_much_like_a_time(typed, text):
    assert typed[timing_words.split(typed, NOW, ZONE)[1] :] == text


@pytest.mark.parametrize(
    ("typed", "words"),
    [
        ("in 2h 3 tests fail", "put a colon"),
        ("9am daily report", "put a colon"),
        ("5 tests fail, fix them tomorrow", "put a colon"),
        ("tomorrow 3 tests fail", "put a colon"),
        ("tomorrow 1800 run it", "put a colon"),
        ("in 2 months run it", "put a colon"),
        ("in an hour and a half run it", "put a colon"),
        ("9am in 2 days run it", "put a colon"),
        ("9am UTC +2 run it", "put a colon"),
        ("every 30 min for 3 hours run it", "put a colon"),
        ("every month on the last day run it", "put a colon"),
        ("tomorrow 25:00 run it", "put a colon"),
        ("tomorrow 25:00: run it", "put a colon"),
        ("every 2 days at 9:00 run it", "put a colon"),
        ("every hour from 9 to 17 run it", "put a colon"),
        ("every day 9:00 except sunday run it", "put a colon"),
        ("0 0 9 * * * run it", "put a colon"),
        ("0 25 * * * run it", "bad hour"),
        ("0 9 * * run it", "bad day-of-week"),
        ("0 9 * *: run it", "five fields"),
        ("0 9 30 2 * run it", "bad day-of-month"),
        ("today 9:00 run it", "in the past"),
        ("every 30s run it", "at most once a minute"),
        ("9am Europe/Atlantis run it", "not a time zone"),
        ("9am IST run it", "could mean several"),
        ("run it tomorrow", "does not begin with a time"),
        ("every so often run it", "does not begin with a time"),
        ("9" * 3000, "does not begin with a time"),
    ],
)
def test_a_doubtful_time_is_refused(typed, words):
    with pytest.raises(Rejected, match=words):
        timing_words.split(typed, NOW, ZONE)


@pytest.mark.parametrize("now", ["2030-01-09 23:30", "2030-01-10 00:30"])
def test_tonight_is_the_same_night_on_both_sides_of_midnight(now):
    assert first(1, "tonight at 2", at(now)) == [at("2030-01-10 02:00")]


def test_a_time_that_daylight_saving_skips_runs_right_after_the_gap():
    times = first(3, "every day 2:30", at("2030-03-30 00:00"))
    assert list(map(shown, times)) == ["Sat 30 02:30", "Sun 31 03:00", "Mon 01 02:30"]


def test_a_time_that_daylight_saving_repeats_runs_once():
    assert first(2, "every day 2:30", at("2030-10-27 00:00")) == [
        at("2030-10-27 02:30"),
        at("2030-10-28 02:30"),
    ]
    assert first(1, "every day 2:30", at("2030-10-27 02:10", fold=1)) == [at("2030-10-28 02:30")]


@pytest.mark.parametrize("typed", ["0 * * * *", "every hour"])
def test_an_hourly_one_keeps_its_pace_through_daylight_saving(typed):
    times = first(6, typed, at("2030-10-27 00:00"))
    assert {later - earlier for earlier, later in itertools.pairwise(times)} == {3600}


def test_tomorrow_keeps_its_time_of_day_across_daylight_saving():
    assert first(1, "tomorrow 9:00", at("2030-03-30 12:00")) == [at("2030-03-31 09:00")]


@pytest.mark.parametrize(
    ("typed", "name"),
    [("europe/berlin", ZONE), (" New York ", "America/New_York"), ("GMT -3", "UTC-03:00"), ("utc", "UTC")],
)
def test_a_zone_is_found_as_people_name_it(typed, name):
    assert zones.zone_name(typed) == name


@pytest.mark.parametrize("typed", ["../../etc/passwd", "Europe", "UTC+99", ""])
def test_anything_else_is_no_zone(typed):
    with pytest.raises(ConfigError, match="not a time zone"):
        zones.zone_name(typed)
