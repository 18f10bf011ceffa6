"""The start of a period, as people write it."""

from datetime import datetime

import pytest

from topicbus_shared.base.errors import ConfigError
from topicbus_shared.base.times import parse_since

NOW = datetime.fromisoformat("2030-01-10 12:00").timestamp()  # A Thursday.


@pytest.mark.parametrize(
    ("texts", "when"),
    [
        ("90m|90|1h30|1.5 hours ago|since 1 hour and 30 minutes ago", "2030-01-10 10:30"),
        ("an hour ago|last hour|the past hour", "2030-01-10 11:00"),
        ("3d|last 3 days|in the last 3 days", "2030-01-07 12:00"),
        ("last week|1w|a week ago", "2030-01-03 12:00"),
        ("last month|1 month|a month ago", "2029-12-11 12:00"),
        ("today|midnight|Thursday|jan 10", "2030-01-10 00:00"),
        ("9am|9:00|today at 9|since 9 a.m.", "2030-01-10 09:00"),
        ("18:00|Yesterday 6pm|6pm yesterday|wed 18:00|yesterday evening 6", "2030-01-09 18:00"),
        ("last night|yesterday evening", "2030-01-09 17:00"),
        ("this morning", "2030-01-10 04:00"),
        ("monday|Mon|last monday|this week|on Monday|2030-01-07|2030/1/7|7 January", "2030-01-07 00:00"),
        ("last thursday|Jan 3rd|3rd of january|Jan. 3, 2030", "2030-01-03 00:00"),
        ("friday", "2030-01-04 00:00"),
        ("this month|this year", "2030-01-01 00:00"),
        ("dec 25 9:30|25 Dec 2029 9:30|2029-12-25 09:30|2029-12-25T09:30", "2029-12-25 09:30"),
    ],
)
def test_it_is_the_latest_time_that_the_words_can_mean(texts, when):
    parsed = {text: datetime.fromtimestamp(parse_since(text, NOW)) for text in texts.split("|")}

    assert parsed == dict.fromkeys(parsed, datetime.fromisoformat(when))


@pytest.mark.parametrize(
    "text", ["", "soon", "tomorrow", "feb 30", "25:00", "monkey", "market 3", "1/2/2030"]
)
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(ConfigError, match=r"not understood.*yesterday"):
        parse_since(text, NOW)


def test_the_future_is_refused():
    with pytest.raises(ConfigError, match="in the future"):
        parse_since("2030-01-11", NOW)
