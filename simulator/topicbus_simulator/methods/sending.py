"""Methods that put something new in a chat: messages, files, typing and drafts."""

from dataclasses import dataclass
from typing import Any

from topicbus_simulator import keyboards, limits, rich, wire
from topicbus_simulator.chats import Chat, Draft
from topicbus_simulator.errors import bad_request, not_simulated, too_large
from topicbus_simulator.files import FILE_ID
from topicbus_simulator.frozen import Json, freeze
from topicbus_simulator.methods.guards import require_right, require_thread, require_writable_chat
from topicbus_simulator.params import Params
from topicbus_simulator.records import Attachment
from topicbus_simulator.text import read_formatted
from topicbus_simulator.world import World

_ACTION_S = 5
_DRAFT_S = 30
_ACTIONS = frozenset(
    {"typing", "upload_photo", "record_video", "upload_video", "record_voice", "upload_voice"}
    | {
        "upload_document",
        "choose_sticker",
        "find_location",
        "record_video_note",
        "upload_video_note",
        "cancel",
    }
)


@dataclass(frozen=True, slots=True)
class _Send:
    """A send that has passed every check but those on its content."""

    chat: Chat
    thread_id: int | None
    options: Json

    def post(self, world: World, **content: Any) -> Json:
        message = world.post(self.chat, self.thread_id, world.bot.account, **self.options, **content)
        return wire.message(self.chat, message)


def send_message(world: World, params: Params) -> Json:
    if not params.text("text"):
        raise bad_request("message text is empty")
    # Like Telegram, check the topic before the text, so a bot can test for a topic with a blank text.
    send = _prepare(world, params, "text messages")
    text, entities = read_formatted(params, "text", "entities")
    if not text:
        raise bad_request("text must be non-empty")
    if len(text) > limits.TEXT_CHARS:
        raise bad_request("message is too long")
    return send.post(world, text=text, entities=entities)


def send_rich_message(world: World, params: Params) -> Json:
    send = _prepare(world, params, "text messages")
    source = rich.read_markdown(params)
    return send.post(world, text=source, blocks=freeze([{"type": "paragraph", "text": source}]))


def send_document(world: World, params: Params) -> Json:
    return _send_file(world, params, "document")


def send_photo(world: World, params: Params) -> Json:
    return _send_file(world, params, "photo")


def get_file(world: World, params: Params) -> Json:
    file_id = params.text("file_id")
    if not FILE_ID.fullmatch(file_id):
        raise bad_request("invalid file_id")
    if (stored := world.files.get(file_id)) is None:
        raise bad_request("wrong file_id or the file is temporarily unavailable")
    if world.local_files is not None:
        local = world.local_files / world.bot.token / file_id
        local.parent.mkdir(exist_ok=True)
        local.write_bytes(stored.data)
        return wire.file(file_id, len(stored.data)) | {"file_path": str(local)}
    if len(stored.data) > limits.DOWNLOAD_BYTES:
        raise bad_request("file is too big")
    path = {"document": "documents/{}", "photo": "photos/{}.jpg", "voice": "voice/{}.oga"}
    return wire.file(file_id, len(stored.data)) | {"file_path": path[stored.attachment.kind].format(file_id)}


def send_chat_action(world: World, params: Params) -> bool:
    action = params.text("action").lower()
    if action not in _ACTIONS:
        raise bad_request("wrong parameter action in request")
    chat = require_writable_chat(world, params)
    # Actions and drafts succeed in a deleted topic.
    if thread := chat.threads.get(params.integer("message_thread_id") or None):
        thread.action, thread.action_until = action, 0 if action == "cancel" else world.clock() + _ACTION_S
        world.changed()
    return True


def send_message_draft(world: World, params: Params) -> bool:
    chat = require_writable_chat(world, params)
    if not chat.is_private:
        raise bad_request("TEXTDRAFT_PEER_INVALID")
    if not (draft_id := params.integer("draft_id")):
        raise bad_request("RANDOM_ID_INVALID")
    text, entities = read_formatted(params, "text", "entities")
    if len(text) > limits.TEXT_CHARS:
        raise bad_request("MESSAGE_TOO_LONG")
    if thread := chat.threads.get(params.integer("message_thread_id") or None):
        can_stop, keep_on_stop = params.flag("can_stop"), params.flag("keep_on_stop")
        thread.draft = Draft(text, entities, world.clock() + _DRAFT_S, draft_id, can_stop, keep_on_stop)
        world.changed()
    return True


def _prepare(world: World, params: Params, what: str) -> _Send:
    markup = keyboards.read_markup(params)
    chat = require_writable_chat(world, params)
    thread_id = require_thread(world, chat, params)
    reply = _read_reply(chat, params)
    require_right(chat.bot_status != "restricted", f"send {what} to the chat")
    topic = chat.threads[thread_id].topic
    if topic and topic.closed and not chat.bot_is_admin:
        raise bad_request("TOPIC_CLOSED")
    options = {
        "keyboard": keyboards.inline_keyboard(markup),
        "editable": not keyboards.prevents_edits(markup),
        "force_reply": keyboards.force_reply(markup),
        "silent": params.flag("disable_notification"),
    }
    return _Send(chat, thread_id, options | reply)


def _read_reply(chat: Chat, params: Params) -> Json:
    reply: Any = {
        "message_id": params.integer("reply_to_message_id"),
        "allow_sending_without_reply": params.flag("allow_sending_without_reply"),
    }
    if params.text("reply_parameters"):
        reply = params.json("reply_parameters", "reply parameters")
    if not isinstance(reply, dict):
        raise bad_request("object expected as reply parameters")
    if type(reply.get("message_id")) is not int:
        raise bad_request('field "message_id" must be a valid Number')
    if str(reply.get("chat_id", chat.id)) != str(chat.id):
        raise not_simulated("replies to another chat")
    if (target := chat.find(reply["message_id"])) is None:
        if reply["message_id"] <= 0 or reply.get("allow_sending_without_reply"):
            return {}
        raise bad_request("message to be replied not found")
    quote = reply.get("quote") or None
    if quote and not (isinstance(quote, str) and len(quote) <= 1024 and quote in target.text):
        raise bad_request("QUOTE_TEXT_INVALID")
    return {"reply_to": target.message_id, "quote": quote}


def _send_file(world: World, params: Params, kind: str) -> Json:
    if not params.upload(kind) and not params.text(kind):
        raise bad_request(f"there is no {kind} in the request")
    send = _prepare(world, params, f"{kind}s")
    caption, entities = read_formatted(params, "caption", "caption_entities")
    if len(caption) > limits.CAPTION_CHARS:
        raise bad_request("message caption is too long")
    return send.post(world, text=caption, entities=entities, attachment=_read_file(world, params, kind))


def _read_file(world: World, params: Params, kind: str) -> Attachment:
    if (upload := params.upload(kind)) is None:
        if "://" in params.text(kind):
            raise not_simulated("files by URL; upload the file instead")
        stored = world.files.get(params.text(kind))
        if stored is None or stored.attachment.kind != kind:
            raise bad_request("wrong file identifier/HTTP URL specified")
        return stored.attachment
    if not upload.data:
        raise bad_request("file must be non-empty")
    if kind == "document":
        return world.files.add_document(upload.name, upload.data)
    if len(upload.data) > limits.PHOTO_BYTES:
        raise too_large()
    return world.files.add_photo(upload.data)
