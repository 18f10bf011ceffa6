"""People talk to each other in a group's topic, and the agent learns who speaks to it."""

import logging

import pytest
from msgspec.structs import replace

from tests.leader.rig import CONTEXT
from topicbus_leader.chat import router, status_replies
from topicbus_leader.store import members, pairing_state
from topicbus_protocol.items import Option
from topicbus_shared.config.home import Home
from topicbus_shared.config.pairing import new_code
from topicbus_shared.config.settings import Settings

ANONYMOUS_ID = 1087968824


@pytest.fixture
def mira(group):
    """A member who has written, and may not drive the agents."""
    user = group.add_member("Mira", "Mira_dev")
    group.say("morning", by=user)
    return user


@pytest.mark.parametrize(
    "text",
    [
        "@deploy_helper_bot roll back",
        "/roll-back@deploy_helper_bot",
        "/status@deploy_helper_bot",
        "@mira_dev can you look?",
        "Hey @MIRA_DEV, can you look?",
        "@someone_new and @mira_dev: look",
        "can you look, @mira_dev?",
        "@mira_dev你看一下",
        "Thanks @mira_dev!",
    ],
)
def test_a_message_for_someone_else_starts_no_turn(group, mira, text):
    group.say(text)
    group.say("next")

    assert group.heard() == ["next"] and group.rig.texts() == []


@pytest.mark.parametrize(
    "text",
    [
        "@dataclass should be frozen",
        "@mira_dev's patch is broken",
        "@mira_dev/utils is out of date",
        "assign the review to @mira_dev",
        "can you assign it to @mira_dev ?",
        "who is @mira_dev?",
        "can you look @mira_dev up?",
        "remove this @dataclass",
        "ask @dependabot to rebase",
        "@mira_dev wants tests, @topicbus_sim_bot add them",
        "@topicbus_sim_bot go",
    ],
)
def test_a_message_that_only_names_something_is_a_prompt(group, mira, text):
    group.say(text)
    assert group.heard() == [text]


def test_a_mention_in_code_a_forward_or_a_private_chat_addresses_nobody(group, mira):
    group.say("@mira_dev is unused", ("code", "@mira_dev"))
    group.route()
    group.owner.forward("@mira_dev look", **group.there)
    assert group.heard() == ["`@mira_dev` is unused", "Forwarded from Ada:\n> @mira_dev look"]

    group.owner.say("@deploy_helper_bot is down")
    group.route()
    assert "held" in group.rig.texts()[-1]


def test_a_member_without_a_username_is_addressed_by_name(group):
    mention = ("text_mention", "Bo", {"user": {"id": 9, "first_name": "Bo"}})
    group.say("Bo, look", mention)
    group.say("thank Bo in the notes", mention)

    assert group.heard() == ["thank Bo in the notes"]


def test_a_reply_to_a_person_is_for_them_unless_it_calls_the_bot(group, mira):
    hers = group.say("it broke", by=mira)
    group.say("which build?", reply_to=hers)
    group.owner.send_voice(reply_to=hers)
    group.say("@topicbus_sim_bot fix it", reply_to=hers)
    group.say("/queue", reply_to=hers)

    assert group.heard() == ["In reply to Mira (@Mira_dev):\n> it broke\n\n@topicbus_sim_bot fix it"]
    assert len(group.rig.texts()) == 1


@pytest.mark.parametrize("captions", [("@mira_dev look", None), (None, "@mira_dev look")])
def test_no_part_of_an_album_for_someone_else_starts_a_turn(group, mira, captions):
    for caption in captions:
        group.owner.send_photo(b"x", caption, **group.there, media_group_id="g")
    group.say("next")

    assert group.heard() == ["next"]


def test_no_part_of_a_paste_or_a_forward_for_someone_else_starts_a_turn(group, mira):
    group.say("@mira_dev " + "a" * 4086), group.say("the rest")
    group.say("@mira_dev see this"), group.owner.forward("a log", **group.there)
    group.say("a" * 4096), group.say("@mira_dev wrote this line")

    assert group.heard() == ["a" * 4096 + "@mira_dev wrote this line"]


def test_asking_a_member_about_a_request_does_not_reject_it(group, mira):
    group.say("go")
    group.route(), group.api.sync(), group.api.start_turn()
    group.api.ask_approval("rm", options=(Option("no", "No", "reject_once"),))
    group.api.report()
    [data] = group.rig.open_buttons("").values()
    request = group.bot_says(
        "rm a b", reply_markup={"inline_keyboard": [[{"text": "x", "callback_data": data}]]}
    )

    group.say("@mira_dev is this safe?", reply_to=request)
    group.route()
    assert group.api.deliver() == []

    group.say("not b c", ("strikethrough", "c"), reply_to=request, quote="b")
    group.route()
    assert group.api.deliver()[0].option_id == "no"
    group.api.end_turn()
    assert group.heard() == ["not b ~~c~~\n\n> b"]


def test_a_username_that_was_given_up_is_no_member_s(group, mira):
    mira.set_username("mira_new")
    group.say("hi", by=mira)
    group.say("@mira_new look"), group.say("@mira_dev look")

    assert group.heard() == ["@mira_dev look"]


def test_only_the_members_who_wrote_last_are_remembered(rig):
    for number in range(members.MAX_PER_CHAT + 1):
        rig.now = 1 + number
        members.record(rig.tx, -5, number, f"user{number}")

    assert [members.find(rig.db, -5, f"user{number}") for number in (0, 1)] == [None, 1]


def test_the_agent_learns_who_speaks_when_several_may(group):
    bo = group.add_member("Bo\nFrom You", "bo_dev", allowed=True)
    group.say("one"), group.say("two", by=bo), group.say("/steer three", by=bo)
    for caption in ("four", None):
        bo.send_photo(b"x", caption, **group.there, media_group_id="g")
    group.say("/code-review", by=bo)

    from_bo = "From Bo From You (@bo_dev):\n"
    assert sorted(group.heard()) == [
        "/code-review",
        *(from_bo + text for text in ("four", "three", "two")),
        f"From You (user {group.owner.id}):\none",
    ]


@pytest.mark.parametrize("allowed_users", [set(), {ANONYMOUS_ID}])
def test_an_anonymous_admin_s_posts_are_not_run_and_are_explained_once(group, caplog, allowed_users):
    caplog.set_level(logging.INFO)
    group.settings = replace(group.settings, allowed_users=frozenset(allowed_users))
    group.owner.edit(group.say("one", anonymous=True), "two")
    group.route()
    group.say("/queue", anonymous=True)

    assert group.heard() == []
    [explanation] = group.rig.texts()
    assert "Remain Anonymous" in explanation
    assert "anonymously" in caplog.text and str(ANONYMOUS_ID) not in caplog.text


def test_an_anonymous_post_in_another_group_gets_no_reply(group):
    group.owner.say("hello", group.sim.add_group("Other"), anonymous=True)
    assert group.heard() == [] and group.rig.texts() == []


def test_an_anonymous_pairing_is_explained_once(rig, tmp_path):
    code = new_code(home := Home(tmp_path / "config.toml", tmp_path))
    team = {"id": -5, "type": "supergroup"}
    message = {"message_id": 1, "date": int(code.made_at), "text": f"/start {code.text}"}
    message |= {"chat": team, "sender_chat": team, "from": {"id": ANONYMOUS_ID}}

    context = replace(CONTEXT, home=home, settings=Settings(token="1:x"))
    router.route_batch(rig.tx, [{"update_id": 1, "message": message}] * 2, context)

    [explanation] = rig.texts()
    assert explanation.startswith("Not paired") and pairing_state.owner(rig.db) is None


def test_a_topic_that_writing_in_all_made_is_explained_once_a_day(chat):
    def hints(user, *, implicit):
        user.create_topic("fix it", implicit=implicit)
        chat.route()
        return sum("“All”" in text and "@BotFather" in text for text in chat.rig.texts())

    chat.rig.now = 1000
    assert hints(chat.owner, implicit=False) == hints(chat.add_member("Eve"), implicit=True) == 0
    assert [hints(chat.owner, implicit=True) for _ in range(2)] == [1, 0]
    chat.rig.now += 86_400
    assert hints(chat.owner, implicit=True) == 1


def test_an_edited_prompt_still_names_its_sender(group):
    bo = group.add_member("Bo", "bo_dev", allowed=True)
    bo.edit(group.say("one", by=bo), "two")

    assert group.heard() == ["From Bo (@bo_dev):\ntwo"]


@pytest.mark.parametrize("username", ["mira_dev", None])
def test_the_chat_shows_a_prompt_without_the_line_that_names_its_sender(group, username):
    mira = group.add_member("Mira", username, allowed=True)
    group.say("run the tests", by=mira)
    mira.say("held words", chat_id=group.id)
    for command in ("/queue", "/status", "/use"):
        group.say(command)
    group.route()
    status_replies.reply_to_requests(group.rig.tx, [1])  # As when its follower does not answer.

    shown = "\n".join(group.rig.texts())
    assert "1. run the tests" in shown and shown.count("“held words”") == 2
    assert "From Mira" not in shown
