"""The chat of a `Rig` as its owner sees it: each message in its place, and as it stands after edits."""

from dataclasses import dataclass

from tests.leader.rig import CHAT, OWNER
from topicbus_leader.model.address import Place
from topicbus_leader.render.text import Text
from topicbus_leader.store import bindings, message_index, outbox
from topicbus_leader.telegram import send_results
from topicbus_leader.telegram.results import CallOk, CallRefused, ErrorKind


@dataclass
class Shown:
    message_id: int
    thread_id: int | None
    sent: outbox.SendMessage
    content: Text
    buttons: dict[str, str]  # Each label's data.

    @property
    def text(self):
        return self.content.text

    def marked(self, kind):
        return [self.text[mark.start : mark.end] for mark in self.content.marks if mark.kind == kind]


class Chat:
    def __init__(self, rig):
        self.rig = rig
        self.messages = {}
        self.calls = 0

    def send_all(self, refuse=lambda message: False):
        """Empties the outbox through the sender's own transactions. Returns the new messages."""
        new = []
        while lanes := outbox.lanes(self.rig.db):
            row = min((outbox.first_row(self.rig.db, lane) for lane in lanes), key=lambda row: row.id)
            self.calls += 1
            if isinstance(row.outgoing, outbox.CloseButtons):
                self._edit(row)
            elif shown := self._send(row, refuse):
                new.append(shown)
        return new

    def say(self, text, thread_id=None, reply_to=None):
        """Writes a message. Returns the bot's messages that follow it."""
        self.send_all()
        fields = {}
        if reply_to:
            thread_id, keyboard = (
                reply_to.thread_id,
                [[{"callback_data": d} for d in reply_to.buttons.values()]],
            )
            replied = {"message_id": reply_to.message_id, "text": reply_to.text}
            fields["reply_to_message"] = replied | {"reply_markup": {"inline_keyboard": keyboard}}
        self.rig.say(text, thread_id, **fields)
        return self.send_all()

    def tap(self, message, label):
        """Returns the toast."""
        under = {"message_id": message.message_id, "chat": CHAT, "message_thread_id": message.thread_id}
        query = {"id": str(self.rig.next_number()), "from": {"id": OWNER}, "data": message.buttons[label]}
        query["message"] = under | {"is_topic_message": bool(message.thread_id)}
        return self.rig.route(callback_query=query)

    def open(self, message, label):
        """Taps a button. Returns the bot's messages that follow."""
        self.tap(message, label)
        return self.send_all()

    def _send(self, row, refuse):
        message = row.outgoing
        place = message.place or Place(OWNER, bindings.require(self.rig.db, row.lane).thread_id)
        sent, message_id = send_results.begin(self.rig.tx, row, message, place), self.rig.next_number()
        assert len(sent.text.text) <= 4096
        result = CallOk({"message_id": message_id, "message_thread_id": place.thread_id})
        if refuse(sent):
            result = CallRefused(ErrorKind.OTHER, "Bad Request: refused")
        send_results.finish(self.rig.tx, send_results.SendAttempt(row, message, sent, place, result))
        if isinstance(result, CallOk):
            buttons = {button.label: button.data for button in sent.buttons}
            self.messages[message_id] = Shown(message_id, place.thread_id, sent, sent.text, buttons)
        return self.messages.get(message_id)

    def _edit(self, row):
        edit = row.outgoing
        sent = message_index.sent_with_ref(self.rig.db, edit.ref)
        if sent and (shown := self.messages.get(sent.message_id)):
            shown.content = (edit.text or sent.text) + (edit.verdict and f"\n\n{edit.verdict}")
            shown.buttons = {button.label: button.data for button in edit.keep + sent.lasting_buttons}
            assert len(shown.text) <= 4096 and shown.sent.reply_hint is None, (
                "Telegram would refuse this edit"
            )
        outbox.remove(self.rig.tx, row)
