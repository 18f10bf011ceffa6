"""What the user formatted reaches the agent as Markdown."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from tests.leader.prompts.simulated_chat import entity
from topicbus_leader.chat import formatting
from topicbus_leader.render.text import Mark, Text

URL = {"url": "https://example.com/a"}


@pytest.mark.parametrize(
    ("text", "marks", "prompt"),
    [
        ("delete staging prod dumps", [("strikethrough", "prod")], "delete staging ~~prod~~ dumps"),
        ("😀😀 a 👩‍🚀 b", [("bold", "👩‍🚀"), ("italic", "b")], "😀😀 a **👩‍🚀** *b*"),
        ("a b c", [("underline", "a"), ("spoiler", " b ")], "<u>a</u> ||b|| c"),
        ("run ls -l now", [("code", "ls -l")], "run `ls -l` now"),
        ("run echo `id` now", [("code", "echo `id`")], "run `` echo `id` `` now"),
        ("see x = 1 here", [("pre", "x = 1", {"language": "py"})], "see \n```py\nx = 1\n```\n here"),
        ("a:\n```\nb\n```", [("pre", "```\nb\n```")], "a:\n````\n```\nb\n```\n````"),
        ("a\n  b", [("code", "a\n  b")], "```\na\n  b\n```"),
        (
            "the docs say",
            [("text_link", "the docs", URL), ("bold", "docs")],
            "[the **docs**](https://example.com/a) say",
        ),
        ("a", [("text_link", "a", {"url": "https://x.org/a_(b"})], "[a](<https://x.org/a_(b>)"),
        ("one\ntwo\nwhy?", [("blockquote", "one\ntwo"), ("code", "two")], "> one\n> `two`\n\nwhy?"),
        ("log\nx\nok", [("expandable_blockquote", "log\nx"), ("pre", "x")], "> log\n> ```\n> x\n> ```\n\nok"),
        ("a b c", [("bold", "a b"), ("strikethrough", "b c")], "**a ~~b~~** ~~c~~"),
        ("a\n\nb c", [("strikethrough", "a\n\nb")], "~~a~~\n\n~~b~~ c"),
        ("/tmp is full\nof logs", [("pre", "/tmp is full\nof logs")], "```\n/tmp is full\nof logs\n```"),
    ],
)
def test_formatting_becomes_markdown(chat, text, marks, prompt):
    chat.say(text, *marks)
    assert chat.heard() == [prompt]


def test_text_without_formatting_is_unchanged(chat):
    text = "a_b *c* `d` \\e <f> #tag @name /cmd https://example.com \r\n\n  g "
    chat.say(text, ("hashtag", "#tag"), ("url", "https://example.com"))
    assert chat.heard() == [text]


@given(
    st.lists(
        st.tuples(st.sampled_from(["strikethrough", "bold", "code"]), st.integers(0, 5), st.integers(1, 4))
    )
)
def test_a_markdown_parser_finds_each_word_struck_or_not_as_it_was(drawn):
    marks = [Mark(kind, 3 * first, min(3 * (first + count) - 1, 17)) for kind, first, count in drawn]
    text = Text("w0 w1 w2 w3 w4 w5", tuple(marks))

    depth, words = 0, []
    for token in MarkdownIt().enable("strikethrough").parseInline(formatting.to_markdown(text))[0].children:
        depth += token.nesting * (token.tag == "s")
        words += [(word, depth > 0) for word in token.content.split()]

    struck = [mark for mark in marks if mark.kind == "strikethrough"]
    assert words == [(f"w{n}", any(mark.start <= 3 * n < mark.end for mark in struck)) for n in range(6)]


def test_a_caption_a_forward_and_an_edit_keep_their_formatting(chat):
    struck = [entity("strikethrough", "a b", "b")]
    chat.owner.send_photo(b"x", "a b", **chat.there, entities=struck)
    chat.owner.edit(chat.say("a b"), "a b", entities=struck)
    chat.owner.forward("a b", **chat.there, entities=struck)

    assert chat.heard() == ["a ~~b~~", "a ~~b~~", "Forwarded from Ada:\n> a ~~b~~"]


@pytest.mark.parametrize(("length", "seam"), [(4096, ""), (3700, "\n")])
def test_a_code_block_that_a_client_split_is_one_block(chat, length, seam):
    first, second, last = "fix:\n" + "a" * (length - 5), "b" * length, "```c"
    chat.say(first, ("pre", first[5:]))
    chat.say(second, ("pre", second))
    chat.say(f"{last}\nnot this", ("pre", last), ("strikethrough", "this"))

    assert chat.heard() == [f"fix:\n````\n{seam.join([first[5:], second, last])}\n````\nnot ~~this~~"]


def test_all_of_a_long_forward_is_quoted_and_its_comment_is_not(chat):
    chat.owner.forward("a" * 4096, **chat.there)
    chat.owner.forward("b\n" + "c" * 4000, **chat.there)
    chat.say("true?")

    assert chat.heard() == [f"Forwarded from Ada:\n> {'a' * 4096}b\n> {'c' * 4000}\n\ntrue?"]


@pytest.mark.parametrize("marks", [[("bold", "/name")], [("code", "/name new")], [("italic", "new")]])
def test_the_bot_s_command_works_however_it_is_styled(chat, marks):
    chat.say("/name new", *marks)

    assert chat.heard() == []
    [reply] = chat.rig.texts()
    assert "new" in reply and not set(reply) & set("*`")


@pytest.mark.parametrize(
    ("text", "marks", "prompt"),
    [
        ("/review a b", [("bold", "/review"), ("strikethrough", "b")], "/review a ~~b~~"),
        ("/code-review a", [("code", "/code-review a")], "/code-review a"),
        ("//status x", [("code", "x")], "/status `x`"),
        ("/compact@topicbus_sim_bot", [("italic", "/compact")], "/compact"),
        ("/steer keep a b", [("strikethrough", "b")], "keep a ~~b~~"),
        ("/clear is broken", [("code", "/clear")], "`/clear` is broken"),
        ("/clear", [("strikethrough", "/clear")], "~~/clear~~"),
    ],
)
def test_a_command_stays_bare_and_its_text_is_formatted(chat, text, marks, prompt):
    chat.say(text, *marks)
    assert chat.heard() == [prompt]


@pytest.mark.parametrize(("mark", "answer"), [(("strikethrough", "b"), "a ~~b~~"), (("code", "a b"), "a b")])
def test_an_answer_to_a_question_is_formatted_unless_it_is_one_value(chat, mark, answer):
    chat.say("go")
    chat.route(), chat.api.sync(), chat.api.start_turn()
    chat.api.ask_approval("which", takes_text=True, is_question=True)
    chat.api.report()
    [data] = chat.rig.open_buttons("").values()
    question = chat.bot_says(
        "which", reply_markup={"inline_keyboard": [[{"text": "x", "callback_data": data}]]}
    )

    chat.say("a b", mark, reply_to=question)
    chat.route()

    assert [delivery.text for delivery in chat.api.deliver()] == [answer]


def test_a_rich_message_keeps_its_formatting_and_its_files(chat):
    def node(kind, text, **fields):
        return {"type": kind, "text": text, **fields}

    task = {"label": "-", "has_checkbox": True, "is_checked": True, "blocks": [node("paragraph", "done")]}
    blocks = [
        node("heading", "Plan", size=2),
        node("paragraph", ["drop ", node("strikethrough", "prod "), node("code", "a`b"), node("novel", "!")]),
        {"type": "blockquote", "blocks": [node("pre", "```", language="md")]},
        {"type": "list", "items": [task]},
        {"type": "table", "cells": [[{}, {"text": "a|b"}], [{"text": "c"}, {"text": "d"}]]},
        {"type": "photo", "photo": [{"file_id": "small"}, {"file_id": "large"}], "caption": {"text": "this"}},
    ]
    chat.owner.send_rich(blocks, **chat.there)

    [prompt] = chat.prompts()
    assert prompt.text.split("\n\n") == [
        "## Plan",
        "drop ~~prod~~ ``a`b``!",
        "> ````md\n> ```\n> ````",
        "- [x] done",
        " | a\\|b\n--- | ---\nc | d",
        "this",
    ]
    assert [file.handle for file in prompt.files] == ["large"]
