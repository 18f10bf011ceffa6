"""What a prompt holds when its message quotes another or is a rich message."""

import pytest

from tests.support.cluster import attached_files


@pytest.mark.parametrize("in_group", [False, True], ids=["private chat", "forum"])
def test_a_reply_brings_what_it_quotes(cluster, in_group):
    if in_group:
        cluster.use_group()
    cluster.lead()
    api = cluster.follow("api")
    answer = api.ask("one two")
    cluster.user.say("why?", reply_to=answer)
    api.reply_to(cluster.user.say("this bit", reply_to=answer, quote="two"))

    assert api.started == ["one two", "> echo: one two\n\nwhy?", "> two\n\nthis bit"]


def test_a_rich_message_keeps_its_words(cluster, api):
    link = {"type": "url", "text": "the docs", "url": "https://example.com"}
    blocks = [
        {"type": "paragraph", "text": ["Read ", {"type": "bold", "text": link}]},
        {"type": "list", "items": [{"label": "1.", "blocks": [{"type": "paragraph", "text": "first"}]}]},
        {"type": "table", "cells": [[{"text": "a"}, {"text": "b"}]]},
        {"type": "pre", "language": "sh", "text": "ls"},
    ]
    api.reply_to(cluster.user.send_rich(blocks, thread_id=api.topic.thread_id))

    assert api.started == ["Read **[the docs](https://example.com)**\n\n1. first\n\na | b\n\n```sh\nls\n```"]


def test_a_reply_to_a_file_brings_the_file(cluster, api):
    sent = cluster.user.send_document(".env", b"A=1", thread_id=api.topic.thread_id)
    struck = [{"type": "strikethrough", "offset": 4, "length": 1}]
    api.reply_to(cluster.user.say("set B A", reply_to=sent, entities=struck))

    [file] = attached_files(api.started[1])
    assert api.started[1].startswith("> [The file .env]\n\nset ~~B~~ A")
    assert (file.name, file.read_bytes()) == (".env", b"A=1")
