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
    ],
)
def test_times_are_read_as_people_write_them(text, when):
    assert parse_when(text, datetime(2030, 1, 10, 12).timestamp()) == datetime.fromisoformat(when).timestamp()


@pytest.mark.parametrize("text", ["", "5", "soon", "25:00", "999999w", "1 month", "9999-01-01"])
def test_what_is_no_time_is_refused(text):
    with pytest.raises(ConfigError, match="Write 2h"):
        parse_when(text, NOW)
