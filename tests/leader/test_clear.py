"""/clear asks before it drops the waiting prompts."""

import pytest

from tests.leader.rig import Rig


@pytest.fixture
def api():
    return Rig().workspace("api").connect()


@pytest.mark.parametrize(("label", "left"), [("Drop", []), ("Cancel", ["a", "b"])])
def test_it_asks_first_and_mentions_new(api, label, left):
    api.say("a"), api.say("b")
    question = api.reply_to("/clear")
    assert "Drop 2 waiting prompts?" in question.text.text and "/new" in question.text.text

    api.rig.tap(next(button.data for button in question.buttons if button.label == label))
    assert api.run_all() == left


def test_with_nothing_waiting_it_only_mentions_new(api):
    reply = api.reply_to("/clear")

    assert "/new" in reply.text.text and not reply.buttons


def test_a_late_tap_drops_no_prompt_that_came_after_the_question(api):
    api.say("a")
    question = api.reply_to("/clear")
    api.say("b")

    assert api.rig.tap(question.buttons[0].data).startswith("Nothing was dropped")
    assert api.run_all() == ["a", "b"]
