"""The Bot API's JSON for the simulator's records."""

from topicbus_simulator.chats import BotStatus, Chat
from topicbus_simulator.files import THUMBNAIL
from topicbus_simulator.frozen import Json
from topicbus_simulator.records import Account, Attachment, Message
from topicbus_simulator.text import quote_of

_GRANTED_RIGHTS = ("manage_chat", "delete_messages", "manage_topics", "pin_messages", "invite_users")
_WITHHELD_RIGHTS = (
    *("be_edited", "manage_video_chats", "restrict_members", "promote_members", "change_info"),
    *("post_stories", "edit_stories", "delete_stories", "manage_tags", "send_welcome_messages"),
)
_PERMISSIONS = (
    *("send_messages", "send_audios", "send_documents", "send_photos", "send_videos", "send_video_notes"),
    *("send_voice_notes", "send_polls", "send_other_messages", "add_web_page_previews", "react_to_messages"),
    *("change_info", "invite_users", "pin_messages", "manage_topics", "edit_tag"),
)
# Every anonymous admin of every group posts as this user.
_ANONYMOUS_ADMIN = Account(1_087_968_824, "Group", "GroupAnonymousBot", is_bot=True)
_QUOTE_CHARS = 1024
_STICKER: Json = {
    "file_id": "sticker",
    "file_unique_id": "usticker",
    "type": "regular",
    "width": 512,
    "height": 512,
    "is_animated": False,
    "is_video": False,
}


def user(account: Account) -> Json:
    body: Json = {"id": account.id, "is_bot": account.is_bot, "first_name": account.name}
    if account.username:
        body["username"] = account.username
    return body


def chat(source: Chat) -> Json:
    if source.is_private:
        return {"id": source.id, "type": "private", "first_name": source.title}
    body: Json = {"id": source.id, "type": "group" if source.is_basic else "supergroup"}
    body["title"] = source.title
    if source.is_forum:
        body["is_forum"] = True
    return body


def member(account: Account, status: BotStatus | str) -> Json:
    body: Json = {"user": user(account), "status": status}
    if status in ("administrator", "creator"):
        body["is_anonymous"] = False
    if status == "administrator":
        body |= {f"can_{right}": right in _GRANTED_RIGHTS for right in _GRANTED_RIGHTS + _WITHHELD_RIGHTS}
    if status == "restricted":
        body |= {"is_member": True} | {f"can_{permission}": False for permission in _PERMISSIONS}
    if status in ("restricted", "kicked"):
        body["until_date"] = 0
    return body


def reactions(emoji: str | None) -> list[Json]:
    return [{"type": "emoji", "emoji": emoji}] if emoji else []


def file(file_id: str, size: int) -> Json:
    return {"file_id": file_id, "file_unique_id": file_id.replace("file-", "u", 1), "file_size": size}


def message(home: Chat, source: Message, *, nested: bool = False) -> Json:
    body: Json = {
        "message_id": source.message_id,
        "from": user(source.sender),
        "chat": chat(home),
        "date": source.date,
    }
    if source.anonymous:
        body |= {"from": user(_ANONYMOUS_ADMIN), "sender_chat": chat(home)}
    if source.edit_date is not None:
        body["edit_date"] = source.edit_date
    if source.thread_id is not None:
        body |= {"message_thread_id": source.thread_id, "is_topic_message": True}
    elif source.reply_root is not None:
        body["message_thread_id"] = source.reply_root
    if not nested:
        body |= _reply(home, source)
    if source.keyboard:
        body["reply_markup"] = {"inline_keyboard": source.keyboard}
    if source.media_group_id:
        body["media_group_id"] = source.media_group_id
    if source.service:
        return body | source.service
    if source.forwarded_from:
        sender = user(source.forwarded_from)
        body["forward_origin"] = {"type": "user", "date": source.date, "sender_user": sender}
    if source.rich:
        return body | {"rich_message": {"blocks": source.blocks}}
    if source.sticker:
        return body | {"sticker": _STICKER | {"emoji": source.sticker}}
    if source.attachment:
        body[source.attachment.kind] = _attachment(source.attachment)
    if source.text:
        body["caption" if source.attachment else "text"] = source.text
    if source.entities:
        body["caption_entities" if source.attachment else "entities"] = source.entities
    return body


def _reply(home: Chat, source: Message) -> Json:
    body: Json = {}
    target = home.find(source.reply_to)
    if target and source.quote:
        body["quote"] = quote_of(target.text, target.entities, source.quote) | {"is_manual": True}
    if target and target.thread_id != source.thread_id:
        origin = {"type": "user", "date": target.date, "sender_user": user(target.sender)}
        body["external_reply"] = {"origin": origin}
        # An external reply holds the message's file but not its text, whose start comes as a quote.
        if target.attachment:
            body["external_reply"][target.attachment.kind] = _attachment(target.attachment)
        if target.text and not source.quote:
            body["quote"] = quote_of(target.text, target.entities, target.text[:_QUOTE_CHARS])
        if not home.is_private:
            body["external_reply"] |= {"chat": chat(home), "message_id": target.message_id}
        target = None
    if target is None and not home.is_private and source.thread_id != source.message_id:
        target = home.find(source.thread_id)  # A group topic's messages reply to its creation.
    if target:
        body["reply_to_message"] = message(home, target, nested=True)
    return body


def _attachment(source: Attachment) -> Json | list[Json]:
    body = file(source.file_id, source.size)
    if source.kind == "photo":
        scale = 4 if min(source.width, source.height) >= 4 else 1
        small = {"width": source.width // scale, "height": source.height // scale}
        return [
            file(f"{source.file_id}-small", len(THUMBNAIL)) | small,
            body | {"width": source.width, "height": source.height},
        ]
    if source.kind == "voice":
        return body | {"duration": source.duration_s, "mime_type": source.mime_type}
    return body | {"file_name": source.name, "mime_type": source.mime_type}
