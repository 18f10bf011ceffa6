"""Topics in private chats and groups: their life, rights, probes, and what the bot gets to see."""

import pytest


@pytest.fixture(params=["private", "group"])
def forum(request, sim):
    return sim.owner.id if request.param == "private" else sim.add_group("Team")


def create(api, chat_id, name="api"):
    thread_id = api("createForumTopic", chat_id=chat_id, name=name)["message_thread_id"]
    return {"chat_id": chat_id, "message_thread_id": thread_id}


def test_the_bot_receives_its_own_topic_changes_but_no_deletion(sim, api, forum):
    topic = create(api, forum, "  a \n b " + "c" * 200)
    assert sim.topics(forum)[0].name == "a b " + "c" * 124
    api("editForumTopic", **topic, name="new")
    api.send(**topic)
    api("deleteForumTopic", **topic)

    created, edited = (update["message"] for update in api.drain())
    assert created["from"]["id"] == sim.bot_id
    assert (created["message_id"] == created["message_thread_id"]) == (forum < 0)
    assert edited["forum_topic_edited"] == {"name": "new"}
    assert sim.topics(forum) == sim.messages(forum, topic["message_thread_id"]) == []


def test_probes_tell_a_live_topic_from_a_deleted_one(sim, api, forum):
    topic = create(api, forum)
    assert api.refusal("editForumTopic", **topic, name="api") == "TOPIC_NOT_MODIFIED"
    assert api.refusal("sendMessage", **topic, text=" ") == "text must be non-empty"
    assert api("unpinAllForumTopicMessages", **topic) is True

    sim.owner.delete_topic(sim.topics(forum)[0])

    for method in ("editForumTopic", "deleteForumTopic", "unpinAllForumTopicMessages"):
        assert api.refusal(method, **topic, name="api") == "TOPIC_ID_INVALID"
    assert api.refusal("sendMessage", **topic, text=" ") == "message thread not found"
    assert api("editForumTopic", **topic) is api("sendChatAction", **topic, action="typing") is True


def test_a_topic_needs_a_name_and_an_id(api, forum):
    assert api.refusal("createForumTopic", chat_id=forum, name=" ") == "name must be non-empty"
    assert api.refusal("deleteForumTopic", chat_id=forum) == "invalid forum topic identifier specified"


def test_private_topics_cannot_close_and_can_be_switched_off(sim, api, chat):
    topic = create(api, chat)
    assert api.refusal("closeForumTopic", **topic) == "the chat is not a supergroup forum"

    sim.set_private_topics(False)

    assert api("getMe")["has_topics_enabled"] is False
    for method in ("createForumTopic", "editForumTopic", "closeForumTopic", "deleteForumTopic"):
        assert api.refusal(method, **topic, name="x") == "the chat is not a forum"
    assert api.refusal("sendMessage", **topic, text="x") == "message thread not found"


def test_only_an_admin_bot_posts_in_a_closed_topic(sim, api):
    group = sim.add_group("Team")
    topic = create(api, group)
    api("closeForumTopic", **topic)
    api.send(**topic)

    sim.set_bot_status(group, "member")

    assert sim.topics(group)[0].closed
    assert api.refusal("sendMessage", **topic, text="x") == "TOPIC_CLOSED"
    api("reopenForumTopic", **topic)  # Its own topic.
    assert api.refusal("reopenForumTopic", **topic) == "TOPIC_NOT_MODIFIED"


@pytest.mark.parametrize(
    ("method", "right"),
    [
        ("createForumTopic", "create a topic"),
        ("editForumTopic", "edit the topic"),
        ("closeForumTopic", "close or open the topic"),
        ("deleteForumTopic", "delete the topic"),
        ("sendMessage", "send text messages to the chat"),
    ],
)
def test_missing_rights(sim, api, method, right):
    group = sim.add_group("Team", bot_admin=False)
    sim.set_bot_status(group, "restricted")
    thread_id = sim.owner.create_topic("theirs", group).thread_id

    refusal = api.refusal(method, chat_id=group, message_thread_id=thread_id, name="x", text="x")

    assert refusal == f"not enough rights to {right}"


def test_only_in_a_group_does_a_topic_message_reply_to_the_creation(sim, api, forum):
    thread_id = sim.owner.create_topic("api", forum).thread_id
    said = sim.owner.say("hi", forum, thread_id)

    message = api.drain()[-1]["message"]

    assert (message["message_thread_id"], message["is_topic_message"], said.reply_to) == (
        thread_id,
        True,
        None,
    )
    assert message.get("reply_to_message", {}).get("message_id") == (thread_id if forum < 0 else None)


def test_general_has_no_thread_id(sim, api):
    group = sim.add_group("Team")
    sim.owner.say("hi", group, thread_id=1)

    assert not {"message_thread_id", "is_topic_message"} & api.drain()[0]["message"].keys()
    assert (
        api.refusal("sendMessage", chat_id=group, message_thread_id=1, text="x") == "message thread not found"
    )


def test_a_reply_chain_in_a_plain_group_is_no_topic(sim, api):
    group = sim.add_group("Plain", forum=False)
    root = sim.owner.say("root", group)
    sim.owner.say("second", reply_to=sim.owner.say("first", reply_to=root))

    message = api.drain()[-1]["message"]

    assert message["message_thread_id"] == root.message_id
    assert "is_topic_message" not in message
    assert "reply_to_message" not in message["reply_to_message"]
    assert "message_thread_id" not in api.send(chat_id=group, message_thread_id=99)


def test_a_reply_across_topics_is_external(sim, api, chat):
    outside = sim.owner.say("outside")

    sent = api.send(**create(api, chat), reply_parameters={"message_id": outside.message_id})

    assert "external_reply" in sent
    assert "reply_to_message" not in sent


def test_privacy_mode_passes_only_what_is_meant_for_the_bot(sim, api):
    group = sim.add_group("Team", bot_admin=False)
    for text in ("chatter", "/early", "/other@some_bot", f"/mine@{sim.bot_username}"):
        sim.owner.say(text, group)
    sim.owner.say("reply", group, reply_to=api.send(chat_id=group)["message_id"])
    sim.owner.say("/bare", group)
    sim.set_privacy_mode(False)
    sim.owner.say("anything", group)

    seen = [update["message"]["text"] for update in api.drain()]

    assert seen == [f"/mine@{sim.bot_username}", "reply", "/bare", "anything"]


def test_privacy_mode_takes_only_a_command_entity_for_a_command(sim, api):
    group = sim.add_group("Team", bot_admin=False)
    api.send(chat_id=group)
    for text in ("bold talk", "/bold"):
        sim.owner.say(text, group, entities=[{"type": "bold", "offset": 0, "length": 4}])

    assert [update["message"]["text"] for update in api.drain()] == ["/bold"]


def test_an_upgrade_gives_a_basic_group_a_new_id_and_closes_the_old_one(sim, api):
    old = sim.add_basic_group("Team")
    new = sim.upgrade_group(old, announce=("new", "old"))

    first, second = (update["message"] for update in api.drain())
    assert (first["chat"]["id"], first["chat"]["is_forum"], first["migrate_from_chat_id"]) == (new, True, old)
    assert (second["chat"]["id"], second["chat"]["type"], second["migrate_to_chat_id"]) == (old, "group", new)
    assert api("getChatMember", chat_id=new, user_id=sim.bot_id)["status"] == "administrator"
    refused = api.begin("sendMessage", chat_id=old, text="hi").reply()
    assert refused.json["parameters"] == {"migrate_to_chat_id": new}
    with pytest.raises(ValueError, match="has become"):
        sim.owner.say("hi", old)
    with pytest.raises(ValueError, match="not a basic group"):
        sim.upgrade_group(new)


def test_a_user_cannot_do_what_no_client_allows(sim):
    topic = sim.owner.create_topic("api")
    with pytest.raises(ValueError, match="cannot be closed"):
        sim.owner.close_topic(topic)
    with pytest.raises(ValueError, match="another user's"):
        sim.add_user("Eve").say("hi", sim.owner.id)
    sim.owner.delete_topic(topic)
    with pytest.raises(ValueError, match="no topic"):
        sim.owner.say("hi", thread_id=topic.thread_id)
