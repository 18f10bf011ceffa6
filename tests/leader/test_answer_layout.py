"""An answer for a phone: the final message first, the narration folded, and the footer."""

from msgspec.structs import replace

from tests.leader.rig import SETTINGS
from topicbus_leader.render.answer import lay_out
from topicbus_protocol.items import Ended, TurnOutcome


def answer(narration, final):
    return Ended("a", TurnOutcome.ANSWERED, f"{narration}\n\n{final}", narration_chars=len(narration))


def marked(part):
    return [(mark.kind, part.text[mark.start : mark.end]) for mark in part.marks]


def test_the_final_message_comes_first_and_the_narration_is_folded():
    [part] = lay_out(answer("> Why?\n\n```sh\nmake\n```", "**Fixed.**"), SETTINGS).parts

    assert part.text == "Fixed.\n\nWhy?\n\nmake"
    assert marked(part) == [("bold", "Fixed."), ("expandable_blockquote", "Why?\n\nmake"), ("code", "make")]


def test_narration_stays_folded_across_messages():
    parts = lay_out(answer("Looking. " * 900, "Fixed."), SETTINGS).parts

    assert [part.marks[0].kind for part in parts] == ["expandable_blockquote"] * 3
    assert sum(part.text.count("Looking.") for part in parts) == 900


def test_very_long_narration_is_attached_and_the_final_message_stays_whole():
    layout = lay_out(answer("Looking. " * 5000, "Fixed. " * 1000), SETTINGS)

    assert layout.attached
    assert " ".join(part.text for part in layout.parts).split() == ["Fixed."] * 1000


def test_a_count_past_the_end_folds_nothing():
    [part] = lay_out(Ended("a", TurnOutcome.ANSWERED, "Cut short", narration_chars=99), SETTINGS).parts

    assert (part.text, part.marks) == ("Cut short", ())


def test_a_rich_message_quotes_the_narration():
    layout = lay_out(answer("One.\n\nTwo.", "Fixed."), replace(SETTINGS, rich_messages=True))

    assert layout.rich == "Fixed.\n\n> One.\n> \n> Two."


def test_the_footer_shows_the_context_once_it_is_filling_up():
    def text(percent):
        return (
            lay_out(Ended("a", TurnOutcome.ANSWERED, "Hi", context_percent=percent), SETTINGS).parts[0].text
        )

    assert (text(59), text(72)) == ("Hi", "Hi\n\n0 s · context 72% full")


def test_an_answer_that_telegram_s_own_markdown_would_misread_is_not_sent_rich():
    def is_rich(text):
        return bool(
            lay_out(Ended("a", TurnOutcome.ANSWERED, text), replace(SETTINGS, rich_messages=True)).rich
        )

    assert [is_rich(text) for text in ("**结论**缓存", "**结论：**缓存", r"v\d\.\d")] == [True, False, False]
