"""An ACP agent's form becomes one question for each field."""

import pytest

from tests.follower.fakes import ScriptedHost
from topicbus_follower.runners.acp_forms import FormCancelled, FormDeclined, fill_in
from topicbus_follower.runners.base import TooLongToShow

COLOUR = {"type": "string", "oneOf": [{"const": "r", "title": "Red"}, {"const": "g", "title": "Green"}]}
SIZES = {"type": "array", "items": {"enum": ["s", "m", "l"]}}


@pytest.mark.parametrize(
    ("field", "answer", "value"),
    [
        ({"type": "string"}, "some words", "some words"),
        ({"type": "boolean"}, "No", False),
        ({"type": "integer"}, "7", 7),
        ({"type": "number"}, "0.5", 0.5),
        ({"type": "a later type"}, "some words", "some words"),
        (COLOUR, "Green", "g"),
        (SIZES, "m", ["m"]),
        (SIZES, "3, 1 3", ["l", "s"]),
    ],
)
async def test_an_answer_takes_its_field_s_type(field, answer, value):
    assert await fill_in(ScriptedHost(answer), "Which?", {"properties": {"x": field}}) == {"x": value}


@pytest.mark.parametrize(
    ("field", "misfits", "value"),
    [
        ({"type": "integer", "minimum": 1, "maximum": 3}, ["many", "0", "4", "1.5"], 2),
        ({"type": "number"}, ["nan", "inf"], 2.0),
        (SIZES, ["0", "4"], ["m"]),
    ],
)
async def test_an_answer_that_does_not_fit_is_asked_for_again(field, misfits, value):
    host = ScriptedHost(*misfits, "2")

    assert await fill_in(host, "Which?", {"properties": {"x": field}}) == {"x": value}
    assert len(host.notices) == len(misfits)


async def test_only_an_optional_field_can_be_skipped():
    host = ScriptedHost("Red", "Skip")
    form = {"properties": {"wall": COLOUR, "door": COLOUR}, "required": ["wall"]}

    assert await fill_in(host, "Which?", form) == {"wall": "r"}
    assert ["Skip" in options for _, _, options in host.questions] == [False, True]


async def test_a_choice_and_its_free_text_field_are_one_question():
    host = ScriptedHost("mauve")
    form = {"properties": {"colour": COLOUR, "colour_other": {"type": "string"}}}

    assert await fill_in(host, "Which?", form) == {"colour_other": "mauve"}
    assert len(host.questions) == 1


async def test_a_form_without_fields_is_a_confirmation():
    host = ScriptedHost("OK")

    assert await fill_in(host, "Go on?", {}) == {}
    assert host.questions == [("Go on?", "", ["OK", "Don't answer"])]


@pytest.mark.parametrize(
    ("answer", "error"),
    [("Don't answer", FormDeclined), (None, FormCancelled), (TooLongToShow(""), FormDeclined)],
)
async def test_a_form_ends_when_the_user_declines_or_the_turn_ends(answer, error):
    with pytest.raises(error):
        await fill_in(ScriptedHost("Red", answer), "Which?", {"properties": {"a": COLOUR, "b": COLOUR}})
