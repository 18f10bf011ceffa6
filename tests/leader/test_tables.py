"""A table is a grid where that fits a phone, and otherwise a block for each row."""

from textwrap import indent

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulator.client import Api
from topicbus_leader.render.markdown import render
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text
from topicbus_simulator import Simulator

LONG = "Refresh tokens are now rotated on each use"


def table(header, *rows):
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["-"] * len(header), *rows])


def marked(text, kind):
    return [text.text[mark.start : mark.end] for mark in text.marks if mark.kind == kind]


@pytest.fixture(scope="module")
def sim():
    with Simulator() as simulator:
        yield simulator


def send(sim, source):
    return [
        Api(sim)("sendMessage", chat_id=sim.owner.id, text=part.text, entities=part.entities())
        for part in split(render(source))
    ]


def test_a_grid_honours_its_alignment():
    assert render("|name|state|n|\n|:-|:-:|-:|\n|a|结|100|\n|b|x|7|").text.splitlines() == [
        "name  state    n",
        "────  ─────  ───",
        "a      结    100",
        "b       x      7",
    ]


@pytest.mark.parametrize("cell", ["x" * 36, "结" * 18, "✅" * 18, "ש" * 36, "e\u0301" * 36])
def test_a_grid_is_at_most_forty_columns_on_screen(cell):
    assert marked(render(table(["a", "b"], [cell, "12"])), "pre")
    assert not marked(render(table(["a", "b"], [cell, "123"])), "pre")


def test_a_right_aligned_grid_stays_aligned_in_each_of_its_messages(sim):
    sent = send(sim, "|number|word|\n|-:|-|\n" + "|1|same|\n" * 700)
    lines = [line.lstrip("\u200e") for message in sent for line in message["text"].splitlines()]
    assert len(sent) > 1 and set(lines[2:]) == {"     1  same"}


def test_a_wide_table_is_a_block_for_each_row_with_its_formatting():
    text = render(
        table(["File", "**Change**"], ["`a.c`", LONG], ["b.py", "*See* [this](https://example.com/a)"])
    )
    assert text.text == f"File: a.c\nChange: {LONG}\n\nFile: b.py\nChange: See this"
    assert marked(text, "bold") == ["File:", "Change:"] * 2
    assert marked(text, "code") == ["a.c", "b.py"]
    assert marked(text, "italic") == ["See"]
    assert marked(text, "text_link") == ["this"]
    assert not marked(text, "pre")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (table(["", "Now"], ["Login", LONG]), f"Login\nNow: {LONG}"),
        (table(["", ""], ["a", LONG], ["", ""], ["", "b"]), f"a\n{LONG}\n\nb"),
        (table(["A", "B", "C"], ["", LONG]), f"A: —\nB: {LONG}\nC: —"),
        (table(["Why?", "Fix:"], ["a", LONG]), f"Why? a\nFix: {LONG}"),
        (table(["Notes"], [LONG], ["b"]), f"Notes\n• {LONG}\n• b"),
        (table([""], [LONG]), f"• {LONG}"),
        (table(["A", "", LONG]), f"A\n{LONG}"),
    ],
)
def test_wide_tables_of_unusual_shapes(source, text):
    assert render(source).text == text


def test_a_wide_table_stays_in_its_list_item_or_quote():
    source = table(["A", "B"], ["1", LONG], ["2", "x"])
    rows = f"A: 1\nB: {LONG}\n\nA: 2\nB: x"
    assert (
        render(f"- item\n\n{indent(source, '  ')}\n- next").text == f"• item\n{indent(rows, '    ')}\n• next"
    )
    assert marked(render(indent(source, "> ")), "blockquote") == [rows]


@pytest.mark.parametrize("prefix", ["", "> "])
@pytest.mark.parametrize("extra", ["File", "✅"])
def test_a_row_s_extra_cell_is_not_lost(prefix, extra):
    source = indent(table(["File", "B"], ["a", LONG], ["b", "c", extra]), prefix)
    assert render(source) == Text(source)


def test_repeated_headers_do_not_hide_what_the_parser_dropped():
    source = table(["deep", "B"], ["a", LONG], ["b", "c"]) + "\n\n" + "> " * 40 + "deep"
    assert render(source) == Text(source)


def test_a_very_long_header_is_whole_only_in_the_first_row():
    header = "word " * 1000 + "end"
    text = render(table([header, "B"], *[["a", "b"]] * 100)).text
    assert text.count(header) == 1 and len(text) < 3 * len(header)


@pytest.mark.parametrize(("rows", "bold"), [(5, 30), (25, 25), (40, 0)])
def test_labels_give_up_their_bold_to_save_a_message(rows, bold):
    (part,) = split(render(table([f"Header {n}" for n in range(6)], *[["`a`", "`b`", *"cdef"]] * rows)))
    assert (len(marked(part, "bold")), len(marked(part, "code"))) == (bold, 2 * rows)


def test_a_long_table_is_split_between_rows_and_keeps_every_link(sim):
    rows = [[f"[row {n}](https://example.com/{n})", LONG] for n in range(150)]
    sent = send(sim, table(["Name", "Change"], *rows))
    assert all(message["text"].startswith("Name: row") for message in sent)
    assert sum(entity["type"] == "text_link" for message in sent for entity in message["entities"]) == 150


CELLS = st.sampled_from(["", "x", "**结论**", "`y`", "שם", "👩‍🚀", "[z](https://example.com)", LONG])


@settings(max_examples=60, deadline=None)
@given(st.integers(1, 4).flatmap(lambda n: st.lists(st.lists(CELLS, min_size=n, max_size=n), min_size=1)))
def test_every_cell_of_any_table_arrives(sim, rows):
    shown = "".join(message["text"] for message in send(sim, "Here\n\n" + table(*rows)))
    assert "|" not in shown
    for words in ("x", "结论", "y", "שם", "👩‍🚀", "z", LONG):
        assert shown.count(words) >= sum(words in cell.partition("(")[0] for row in rows for cell in row)
