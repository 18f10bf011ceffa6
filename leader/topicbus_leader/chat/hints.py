"""Explains what Telegram does that makes the bot seem broken. Each hint is rationed, so that none nags."""

from topicbus_leader.store import chat_facts, outbox
from topicbus_leader.telegram.updates import TelegramMessage
from topicbus_shared.db.transaction import Tx

AS_YOURSELF = (
    "Switch off Remain Anonymous in your admin rights, or choose your own account beside the message field"
)

_DAY_S = 86_400
_ANONYMOUS = (
    "This was not passed on. It was sent in the name of a group or a channel, so the bot cannot tell "
    f"whether you may drive the agents. {AS_YOURSELF}, and send it again. "
    "Further anonymous posts are ignored without a reply."
)
_NEW_TOPIC = (
    "Telegram made this topic because you wrote in “All”, and it does so each time. "
    "To prompt an agent, open its topic first.\n\n"
    "To stop these topics, open this bot's settings in @BotFather, and under Threaded Mode "
    "stop users from creating topics."
)


def explain_anonymous(tx: Tx, message: TelegramMessage) -> None:
    """Answers a chat's first anonymous post. A linked channel's post has no author here to read that."""
    if not message.is_automatic_forward and chat_facts.put(tx, message.chat.id, "anonymous_explained"):
        outbox.reply(tx, message.origin, _ANONYMOUS)


def explain_implicit_topic(tx: Tx, message: TelegramMessage) -> None:
    """Explains a topic that the user's app made by itself, at most once a day."""
    if chat_facts.put(tx, message.chat.id, "implicit_topic_explained", str(int(tx.now // _DAY_S))):
        outbox.post_to_place(tx, message.origin.place, _NEW_TOPIC)
