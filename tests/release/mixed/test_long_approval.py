"""A released leader cuts a long approval, so today's follower gets all of it to the user another way."""

from tests.release.support.cluster import wait_until


def test_a_long_question_is_whole_before_a_released_leader_s_buttons(cluster, commands):
    cluster.command = commands["released"]
    cluster.lead()
    cluster.command = commands["current"]
    api = cluster.follow("api")
    api.say(f"choose {'long ' * 300}colour")

    question = wait_until("the question", lambda: [m for m in api.messages if "Blue" in m.buttons])[0]
    assert api.hears("long colour?").message_id < question.message_id
    cluster.user.tap(question, "Blue")
    api.hears("chose Blue")
