"""Several messages that make one prompt: a split paste, an album, a forward and its comment."""

import base64
import json

import pytest

from tests.support.cluster import SCRIPTED, attached_files, query, wait_for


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
    body = json.dumps({"update_id": 900, "message": message}).encode()
    query(cluster.home.store, "INSERT INTO parked VALUES (1, 1, 'update', NULL, 'too new', '', ?)", body)

    cluster.ok("parked", "retry", "1")
    wait_for(lambda: api.started == [message["text"]])


@pytest.mark.parametrize("hangs", [0, 1], ids=["at once", "after a hung poll"])
def test_an_album_is_one_turn_even_across_a_restart(cluster, leader, hangs):
    agent = cluster.follow("api", "--acp", SCRIPTED)
    there = {"media_group_id": "g", "thread_id": agent.topic.thread_id}

    def has_a_part(_=None):
        return query(cluster.home.store, "SELECT count(*) FROM pieces")

    outage = cluster.sim.fail("502", "getUpdates", times=None, when=has_a_part)
    first = cluster.user.send_photo(b"one", caption="Compare these", **there)
    wait_for(has_a_part)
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
    assert prompt.startswith("Compare these") and [file.read_bytes() for file in attached_files(prompt)] == [
        b"one",
        b"two",
    ]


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
    assert prompt.startswith("Compare\n\n[big.bin is over") and len(attached_files(prompt)) == 1
