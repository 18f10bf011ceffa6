"""What reaches the agent from pastes, albums, files, voice notes, replies and forwards."""

import base64
import json
import re
import subprocess
from pathlib import Path

import pytest

from tests.support.cluster import SCRIPTED, query, wait_for
from topicbus_follower.attachments import safe_name


def files_in(prompt):
    return [Path(path) for path in re.findall("Attached file: (.*)", prompt)]


@pytest.fixture
def together(leader):
    """Sends messages as one burst, however slowly the test runs."""

    def send(*sends):
        leader.pause()
        sent = [each() for each in sends]
        leader.resume()
        return sent

    return send


def test_a_split_paste_is_one_turn_and_the_next_message_another(api, together):
    together(lambda: api.say("a" * 4096), lambda: api.say("b" * 907), lambda: api.say("next"))

    api.hears("echo: next")
    assert api.started == ["a" * 4096 + "b" * 907, "next"]


def test_a_long_message_on_its_own_still_runs(api):
    assert api.ask("c" * 3700).text.startswith("echo: c")


def test_a_long_message_that_was_parked_does_not_wait_for_the_open_poll_to_end(cluster):
    cluster.configure(poll_timeout=50)  # Longer than a test waits.
    cluster.lead()
    api = cluster.follow("api")
    message = {
        "message_id": 900,
        "date": 1,
        "from": {"id": cluster.user.id},
        "chat": {"id": cluster.chat_id, "type": "private"},
        "message_thread_id": api.topic.thread_id,
        "is_topic_message": True,
        "text": "c" * 3700,
    }
    body = json.dumps({"update_id": 900, "message": message}).encode().hex()
    query(cluster.home.store, f"INSERT INTO parked VALUES (1, 1, 'update', NULL, 'too new', '', x'{body}')")

    cluster.ok("parked", "retry", "1")
    wait_for(lambda: api.started == [message["text"]])


@pytest.mark.parametrize("hangs", [0, 1], ids=["at once", "after a hung poll"])
def test_an_album_is_one_turn_even_across_a_restart(cluster, leader, hangs):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    there = {"media_group_id": "g", "thread_id": agent.topic.thread_id}

    def has_a_piece(_=None):
        return query(cluster.home.store, "SELECT count(*) FROM pieces")

    outage = cluster.sim.fail("502", "getUpdates", times=None, when=has_a_piece)
    first = cluster.user.send_photo(b"one", caption="Compare these", **there)
    wait_for(has_a_piece)
    leader.kill()
    cluster.user.send_photo(b"two", **there)
    outage.clear()
    cluster.sim.fail("hang", "getUpdates", times=hangs)
    cluster.lead()

    assert (
        agent.reply_to(first).text
        == f"images: {[base64.b64encode(data).decode() for data in (b'one', b'two')]}"
    )
    [prompt] = agent.started
    assert prompt.startswith("Compare these") and [file.read_bytes() for file in files_in(prompt)] == [
        b"one",
        b"two",
    ]


def test_a_document_is_saved_under_a_safe_name_where_git_does_not_see_it(cluster, api):
    subprocess.run(["git", "init", "-q"], cwd=api.path, env=cluster.env, check=True)
    cluster.sim.fail("502", "getFile", times=2)
    data = bytes(range(256)) * 6000
    api.reply_to(cluster.user.send_document("../../отчёт; v2.bin", data, thread_id=api.topic.thread_id))

    [file] = files_in(api.started[0])
    assert (file.name, file.read_bytes()) == ("отчёт_ v2.bin", data) and file.is_relative_to(api.path)
    assert (
        subprocess.check_output(["git", "status", "--porcelain"], cwd=api.path, text=True)
        == "?? started.jsonl\n"
    )


@pytest.mark.parametrize("name", ["", "..", "/etc/passwd", "a\\..\\b", "-rf", "x\n\0y", "é" * 300 + ".py"])
def test_any_name_becomes_one_plain_component(name):
    assert re.fullmatch(r"\w[^/\\\n\0]*", safe_name(name)) and len(safe_name(name).encode()) <= 200


def test_files_are_fetched_while_they_wait_and_go_with_a_moved_prompt(cluster, leader, api):
    web = cluster.follow("web")
    api.hold(), web.hold()
    cluster.user.send_document("a.txt", b"data", thread_id=api.topic.thread_id)
    api.say("/move web")
    wait_for(lambda: query(web.journal, "SELECT count(*) FROM queue WHERE NOT unfetched") == 2)
    leader.kill()
    web.release()

    [file] = files_in(wait_for(lambda: web.started[1:])[0])
    assert file.read_bytes() == b"data" and file.is_relative_to(web.path)


def test_a_file_that_cannot_be_had_or_saved_says_why_and_the_queue_goes_on(cluster, api):
    there = {"thread_id": api.topic.thread_id}
    assert (
        "over the 20 MB"
        in api.reply_to(cluster.user.send_document("big.bin", bytes(21_000_000), **there)).text
    )
    (api.path / ".topicbus").symlink_to(cluster.root)
    assert "symbolic link" in api.reply_to(cluster.user.send_document("a.txt", b"data", **there)).text

    assert api.ask("next").text == "echo: next" and api.started == ["next"]


def test_a_voice_note_is_transcribed_or_says_how_to_set_that_up(cluster, api):
    assert (
        "transcribe_command"
        in api.reply_to(cluster.user.send_voice(b"hi", thread_id=api.topic.thread_id)).text
    )

    api.process.stop()
    api.start(TOPICBUS_TRANSCRIBE_COMMAND="cat {}")
    note = cluster.user.send_voice(b"run the tests", thread_id=api.topic.thread_id)
    assert api.reply_to(note).text == "echo: run the tests" and api.saying("🎙 run the tests")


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


@pytest.mark.parametrize("comment_first", [False, True])
def test_a_forward_and_its_comment_are_one_turn_and_never_a_command(cluster, leader, api, comment_first):
    leader.stop()
    sends = [
        lambda: cluster.user.forward("/clear", thread_id=api.topic.thread_id),
        lambda: api.say("what is this?"),
    ]
    first, _ = [send() for send in (reversed(sends) if comment_first else sends)]
    cluster.lead()

    api.reply_to(first)
    parts = ["Forwarded from Ada:\n> /clear", "what is this?"]
    assert api.started == ["\n\n".join(reversed(parts) if comment_first else parts)]


def test_a_comment_keeps_its_forward_when_telegram_cuts_a_repeated_poll_to_one_update(cluster, leader, api):
    api.ask("first")
    leader.stop()
    comment = api.say("what is this?")
    cluster.user.forward("a log", thread_id=api.topic.thread_id)
    cluster.sim.fail("lost_reply", "getUpdates")
    cluster.lead()

    api.reply_to(comment)
    assert api.started == ["first", "what is this?\n\nForwarded from Ada:\n> a log"]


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


def test_the_rest_of_a_paste_is_neither_a_command_nor_quoted_again(cluster, api, together):
    answer = api.ask("quoted")
    start, rest = "😀" * 600 + "a" * 2896, "/clear drops what waits"
    first, _ = together(
        *(lambda text=text: cluster.user.say(text, reply_to=answer) for text in (start, rest))
    )

    api.reply_to(first)
    assert api.started[1:] == [f"> echo: quoted\n\n{start}{rest}"]


def test_a_split_paste_is_one_answer_to_a_question_and_an_album_is_none(cluster, api, together):
    question = api.ask("choose")
    there = {"media_group_id": "g", "reply_to": question}
    cluster.user.send_document("big.bin", bytes(21_000_000), **there)
    api.hears("Answer this question in text")
    start, rest = "a" * 4096, "b" * 10
    together(*(lambda text=text: cluster.user.say(text, reply_to=question) for text in (start, rest)))

    api.hears(rest)
    assert api.started == ["choose"] and start + rest in cluster.ok("history", "api")


def test_an_album_keeps_the_caption_of_a_file_that_is_too_large(cluster, api, together):
    there = {"media_group_id": "g", "thread_id": api.topic.thread_id}
    together(
        lambda: cluster.user.send_document("big.bin", bytes(21_000_000), caption="Compare", **there),
        lambda: cluster.user.send_document("small.txt", b"data", **there),
    )

    [prompt] = wait_for(lambda: api.started)
    assert prompt.startswith("Compare\n\n[big.bin is over") and len(files_in(prompt)) == 1


def test_a_voice_note_that_is_stopped_while_it_is_transcribed_never_reaches_the_agent(cluster, leader):
    cluster.configure(
        transcribe_command="sh -c 'touch listening; until test -e released; do sleep 0.05; done; cat $0' {}"
    )
    agent = cluster.follow("api", "--acp", SCRIPTED)
    agent.ask("first")
    note = cluster.user.send_voice(b"delete everything", thread_id=agent.topic.thread_id)
    wait_for((agent.path / "listening").exists)
    agent.say("/stop")

    assert "Stopped" in agent.reply_to(note).text and agent.started == ["first"]
