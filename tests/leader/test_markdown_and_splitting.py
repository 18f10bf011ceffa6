"""Markdown to marks, and marks to messages."""

import re
from collections import Counter

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.simulator.client import Api
from topicbus_leader.render.markdown import render
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text, utf16_length
from topicbus_leader.telegram.send_results import REPEAT_MARK
from topicbus_simulator import Simulator

PIECES = [
    *(
        "**",
        "*",
        "`",
        "```",
        "```py\n",
        "~~",
        "# ",
        "> ",
        "- ",
        "1. ",
        "    ",
        "\t",
        "\n",
        "\n\n",
        " ",
        "|",
        "\\",
    ),
    *("|a|b|\n|-|-|\n", "[x](https://example.com/a)", "[y](src/a.py)", "![z](/z.png 't')", "<b>", "&amp;"),
    *("word", "结论：", "слово", "😀", "👩‍🚀", "README.md", "[1]: note", "long " * 300, "y" * 2500),
]
markdown = st.builds(
    lambda pieces, times: "".join(pieces) * times,
    st.lists(st.sampled_from(PIECES)),
    st.sampled_from([1, 1, 30]),
)


def shown(source):
    text = render(source)
    return text.text, [(mark.kind, text.text[mark.start : mark.end]) for mark in text.marks]


@pytest.mark.parametrize(
    ("source", "text", "marks"),
    [
        ("# Title\nsome **bold**", "Title\n\nsome bold", [("bold", "Title"), ("bold", "bold")]),
        ("- a\n  - b\n- c", "• a\n    • b\n• c", []),
        ("3. a\n4. b", "3. a\n4. b", []),
        ("> a\n>> b", "a\n\nb", [("blockquote", "a\n\nb")]),
        ("```go\n\tx()\n```", "    x()", [("pre", "    x()")]),
        ("Vec<String> &amp; <br>", "Vec<String> &amp; <br>", []),
        ("**C:\\temp\\** x", "C:\\temp\\ x", [("bold", "C:\\temp\\")]),
        ("edit __init__ now", "edit __init__ now", []),
        ("src/*/x/*.o, 2*3*4, *so*", "src/*/x/*.o, 2*3*4, so", [("italic", "so")]),
        ("[docs](https://example.com/a.md)", "docs", [("text_link", "docs")]),
        ("[here](http://localhost:8000)", "here (http://localhost:8000)", []),
        ("https://example.com/a.md and b.md.", "https://example.com/a.md and b.md.", [("code", "b.md")]),
        ("|a|bb|\n|-|-|\n|ccc|d|", "a    bb\n───  ──\nccc  d", [("pre", "a    bb\n───  ──\nccc  d")]),
        ("|a|\n|-|\n|b|extra|", "|a|\n|-|\n|b|extra|", []),
        ("> " * 40 + "deep", "> " * 40 + "deep", []),
    ],
)
def test_rendering(source, text, marks):
    assert shown(source) == (text, marks)


@pytest.mark.parametrize(
    ("source", "marks"),
    [
        ("**结论：**缓存已修复", [("bold", "结论：")]),
        ("**结论：**缓存已修复，**原因：**键冲突", [("bold", "结论："), ("bold", "原因：")]),
        ("**注意：**API 已变", [("bold", "注意：")]),
        ("これは**「重要」**です", [("bold", "「重要」")]),
        ("使用**`make`**构建", [("code", "make"), ("bold", "make")]),
        ("**캐시(cache)**를 고침", [("bold", "캐시(cache)")]),
        ("**สรุป:**แก้แล้ว", [("bold", "สรุป:")]),
        ('ו**"שלום"**', [("bold", '"שלום"')]),
        ("~~旧的。~~新的*（可选）*参数", [("strikethrough", "旧的。"), ("italic", "（可选）")]),
        ("**粗体（*斜体*）**后", [("italic", "斜体"), ("bold", "粗体（斜体）")]),
    ],
)
def test_emphasis_needs_no_space_in_scripts_that_write_none(source, marks):
    assert shown(source) == (re.sub("[*~`]", "", source), marks)


@pytest.mark.parametrize(
    "source",
    [
        r"Match ^v\d+\.\d+$ first",
        r"a\.b, \(x\), \[0\], \$HOME, \"q\" and a\|b",
        r"^\*+$ or \d\*\d\*",
        r"[a-z]*-[0-9]* and (a)*(b)*",
        r"C:\Users\.config, C:\_build, .\*.txt and \\host\share\_x",
        "make \\\nall",
        "f(**kwargs) and g(**opts)",
        "函数（**kwargs）和（**opts）",
        "变量_名字_不变，2 ** 3 的 ** 结果",
    ],
)
def test_patterns_paths_and_stars_that_are_no_markup_stay_as_written(source):
    assert shown(source) == (source, [])
    assert shown(f"**See** {source}") == (f"See {source}", [("bold", "See")])


def test_a_backslash_that_holds_markup_back_is_dropped():
    source = "\\*a\\* snake\\_case \\`b\\`\n1\\. c\n\\# d\n\\- e"
    assert shown(source) == ("*a* snake_case `b`\n1. c\n# d\n- e", [])


@pytest.mark.parametrize(
    ("cell", "width"),
    [
        ("结论", 4),
        ("ｶﾅ", 2),
        ("e\u0301", 1),
        ("ไม้", 2),
        ("✅", 2),
        ("⚠️", 2),
        ("👩‍🚀", 2),
        ("👍🏽", 2),
        ("🇩🇪", 2),
    ],
)
def test_a_table_is_aligned_by_what_its_cells_take_on_screen(cell, width):
    assert render(f"|name|b|\n|-|-|\n|{cell}|x|").text.splitlines()[2] == f"{cell}{' ' * (6 - width)}x"


def test_right_to_left_cells_stay_in_their_columns():
    row = render("|name|word|n|\n|-|-|-|\n|שם|سلام|12|").text.splitlines()[2]
    assert row == "\u200eשם\u200e    \u200eسلام\u200e  12"


def test_a_table_s_empty_corner_survives_telegram_s_trimming(sim):
    table = render("| |a|\n|-|-|\n|row|b|")
    sent = Api(sim)("sendMessage", chat_id=sim.owner.id, text=table.text, entities=table.entities())
    assert sent["text"].splitlines()[0] == "\u200e     a"


def test_entities_count_in_utf_16():
    assert render("😀 **é😀**").entities() == [{"type": "bold", "offset": 3, "length": 3}]


@given(markdown)
def test_parts_fit_telegram_s_limits_and_lose_only_whitespace(source):
    whole = render(source)
    parts = split(whole)

    assert "".join("".join(part.text for part in parts).split()) == "".join(whole.text.split())
    assert sum(part.text.count("word") for part in parts) >= source.count("word") - len(parts)
    for part in parts:
        assert part.text.strip() and len(part.marks) < 100
        assert utf16_length(f"{part.unformatted().text}\n\n{REPEAT_MARK}") <= 4096
        assert all(0 <= mark.start < mark.end <= len(part.text) for mark in part.marks)


def test_no_formatting_is_lost_to_the_limit_on_entities():
    parts = split(render("**a** " * 500))
    assert sum(len(part.marks) for part in parts) == 500


def test_a_late_code_block_starts_the_next_part():
    parts = split(render("x" * 3000 + "\n\n```\n" + "line\n\n" * 300 + "```"))
    assert [len(part.marks) for part in parts] == [0, 1]


def test_one_endless_character_is_still_split():
    assert [len(part.text) for part in split(Text("e" + "\u0301" * 5000))] == [3960, 1041]


def test_a_table_that_would_be_padded_to_a_huge_size_is_left_as_written():
    ragged = "|a" * 300 + "\n" + "|-" * 300 + "\n" + "x\n" * 200
    assert render(ragged) == Text(ragged)


@pytest.fixture(scope="module")
def sim():
    with Simulator() as simulator:
        yield simulator


@settings(max_examples=60)
@given(markdown)
def test_the_simulator_accepts_any_markdown_and_shows_every_letter_of_it(sim, source):
    shown = ""
    for part in split(render(source)):
        sent = Api(sim)("sendMessage", chat_id=sim.owner.id, text=part.text, entities=part.entities())
        extras = (entity.get("url", "") + entity.get("language", "") for entity in sent.get("entities", []))
        shown += sent["text"] + "".join(extras)

    assert not [character for character in Counter(source) - Counter(shown) if character.isalnum()]
