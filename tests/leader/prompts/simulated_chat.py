"""The rig's leader, fed with the updates that the simulator makes of what its users do."""

from msgspec.structs import replace

from tests.leader import rig
from tests.simulator.client import Api
from topicbus_leader.chat import multipart, router
from topicbus_leader.store import bindings, bot_state, message_parts
from topicbus_leader.workspaces import admin
from topicbus_protocol.messages import AdminRequest
from topicbus_shared.config.settings import Settings
from topicbus_shared.db.transaction import Tx
from topicbus_shared.journal import turn_queue


def entity(kind, text, part, **fields):
    """Marks the first `part` of `text`."""
    offset, length = (len(words.encode("utf-16-le")) // 2 for words in (text[: text.index(part)], part))
    return {"type": kind, "offset": offset, "length": length, **fields}


class SimulatedChat:
    """A chat with one workspace, and its topic."""

    def __init__(self, sim, *, in_group):
        self.sim, self.owner, self.bot, self.rig = sim, sim.owner, Api(sim), rig.Rig()
        self.id = sim.add_group("Team") if in_group else sim.owner.id
        self.settings = Settings(token=sim.token, owner=sim.owner.id, chat=self.id)
        thread_id = self.bot("createForumTopic", chat_id=self.id, name="api")["message_thread_id"]
        self.there = {"chat_id": self.id, "thread_id": thread_id}
        bot_state.switch_to(self.rig.tx, sim.bot_id, sim.bot_username)
        admin.execute(
            self.rig.tx, self.settings, AdminRequest("a", "workspace", "create", "/", {"name": "api"})
        )
        self.api = rig.RigWorkspace(self.rig, "api", thread_id)
        bindings.attach_topic(self.rig.tx, self.api.id, thread_id)
        self.api.connect()
        self.rig.send_all()

    def add_member(self, name, username=None, *, allowed=False):
        user = self.sim.add_user(name)
        user.set_username(username)
        if allowed:
            self.settings = replace(self.settings, allowed_users=self.settings.allowed_users | {user.id})
        return user

    def say(self, text, *marks, by=None, **options):
        """Writes in the topic. Each mark is an entity's type, the words that it covers, and any fields."""
        entities = [entity(kind, text, part, **dict(*fields)) for kind, part, *fields in marks]
        return (by or self.owner).say(text, **self.there, entities=entities, **options)

    def bot_says(self, text, **params):
        sent = self.bot(
            "sendMessage", chat_id=self.id, message_thread_id=self.api.thread_id, text=text, **params
        )
        return sent["message_id"]

    def route(self):
        """Routes what has happened as one batch. No further part follows it."""
        batch = self.bot.drain()
        router.route_batch(self.rig.tx, batch, replace(rig.CONTEXT, settings=self.settings))
        for sender_id, partial in message_parts.every(self.rig.db):
            multipart.finish(self.rig.tx, partial.message.origin.place, sender_id)
        assert not self.rig.db.execute("SELECT reason FROM parked").fetchall()

    def prompts(self):
        """Routes what has happened, and returns the prompts that the agent then gets."""
        self.route()
        self.api.sync()
        while prompt := turn_queue.next_unfetched(self.api.journal):
            turn_queue.mark_fetched(Tx(self.api.journal), prompt_id=prompt.id, failure="")
        prompts = []
        while prompt := self.api.start_turn():
            prompts.append(prompt)
            self.api.end_turn(text="")
        return prompts

    def heard(self):
        return [prompt.text for prompt in self.prompts()]
