"""Times as people write them."""

from datetime import datetime

import pytest

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.times import parse_when

NOW = 1000.0


@pytest.mark.parametrize(
    ("text", "when"),
    [
        ("90m", "2030-01-10 13:30"),
        ("for 1h 30min", "2030-01-10 13:30"),
        ("2 days", "2030-01-12 12:00"),
        ("18:00", "2030-01-10 18:00"),
        ("until 9:15", "2030-01-11 09:15"),
        ("Tomorrow", "2030-01-11 09:00"),
        ("tomorrow 18:00", "2030-01-11 18:00"),
        ("2030-02-01T08:00", "2030-02-01 08:00"),
        ("30", "2030-01-10 12:30"),
        ("for 90", "2030-01-10 13:30"),
        ("1h30", "2030-01-10 13:30"),
        ("1,5h", "2030-01-10 13:30"),
        ("1 hour and 30 minutes", "2030-01-10 13:30"),
        ("an hour", "2030-01-10 13:00"),
        ("half an hour", "2030-01-10 12:30"),
        ("9am", "2030-01-11 09:00"),
        ("9:30\u202fPM", "2030-01-10 21:30"),
        ("at 9.30 p.m.", "2030-01-10 21:30"),
        ("12am", "2030-01-11 00:00"),
        ("tomorrow 12pm", "2030-01-11 12:00"),
        ("until 17", "2030-01-10 17:00"),
        ("noon", "2030-01-11 12:00"),
        ("tonight", "2030-01-10 20:00"),
        ("tonight at 9", "2030-01-10 21:00"),
        ("this evening", "2030-01-10 18:00"),
        ("tomorrow morning at 8", "2030-01-11 08:00"),
        ("9am tomorrow", "2030-01-11 09:00"),
        ("monday", "2030-01-14 09:00"),  # The 10th is a Thursday.
        ("till Tues, 2pm", "2030-01-15 14:00"),
        ("on friday at midnight", "2030-01-12 00:00"),
        ("thursday", "2030-01-17 09:00"),
        ("thu 18:00", "2030-01-10 18:00"),
        ("next thursday 18:00", "2030-01-17 18:00"),
        ("next week", "2030-01-14 09:00"),
        ("2030-02-01 9pm", "2030-02-01 21:00"),
    ],
)
def test_times_are_read_as_people_write_them(text, when):
    assert parse_when(text, datetime(2030, 1, 10, 12).timestamp()) == datetime.fromisoformat(when).timestamp()


@pytest.mark.parametrize(
    "text", ["", "soon", "25:00", "13pm", "1 month", "month", "today", "monday friday", "-5"]
)
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ConfigError, match=r"was not understood as a time\. Write 2h"):
        parse_when(text, NOW)


@pytest.mark.parametrize("text", ["999999w", "9999-01-01"])
def test_a_time_that_is_too_far_is_refused_as_that(text):
    with pytest.raises(ConfigError, match="more than ten years away"):
        parse_when(text, NOW)
