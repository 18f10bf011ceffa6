"""Files and voice notes that the user sends reach the agent."""

import os
import re
import subprocess

import pytest

from tests.support.cluster import SCRIPTED, attached_files, query, wait_for
from topicbus_follower.attachments import safe_name


def test_a_document_is_saved_under_a_safe_name_where_git_does_not_see_it(cluster, api):
    subprocess.run(["git", "init", "-q"], cwd=api.path, env=cluster.env, check=True)
    cluster.sim.fail("502", "getFile", times=2)
    data = bytes(range(256)) * 6000
    api.reply_to(cluster.user.send_document("../../отчёт; v2.bin", data, thread_id=api.topic.thread_id))

    [file] = attached_files(api.started[0])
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

    [file] = attached_files(wait_for(lambda: web.started[1:])[0])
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


def test_a_self_hosted_server_hands_over_files_on_its_disk(cluster, tmp_path):
    cluster.sim.keep_files_in(tmp_path)
    cluster.configure(max_download_mb=30)
    cluster.lead()
    api, data = cluster.follow("api"), os.urandom(21 * 2**20)

    api.reply_to(cluster.user.send_document("big.bin", data, thread_id=api.topic.thread_id))
    assert next(api.path.rglob("big.bin")).read_bytes() == data
