"""What a prompt holds when its message quotes another or is a rich message."""

import pytest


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

    assert api.started == ["Read the docs (https://example.com)\n\n1. first\n\na | b\n\n```sh\nls\n```"]
