"""What the chat says of a voice note where the `voice` extra is not installed."""

import pytest

from topicbus_follower.voice import extra


@pytest.mark.skipif(extra.is_installed(), reason="the voice extra is installed here")
def test_the_install_command_arrives_unchanged_on_a_line_of_its_own(cluster, api):
    reply = api.reply_to(cluster.user.send_voice(b"hi", thread_id=api.topic.thread_id))

    assert extra.install_command() in reply.text.splitlines() and api.started == []
