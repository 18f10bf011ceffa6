"""The files in a Telegram message, or in the message that it replies to."""

import msgspec
from msgspec import Struct

from topicbus_leader.chat import rich_blocks
from topicbus_leader.telegram.updates import Media, MessageContent
from topicbus_protocol.items import PromptFile
from topicbus_shared.base.text import clip

# For each kind of file: what to call it, its role, and its name and type if Telegram gives none.
_KINDS = {
    "photo": ("photo", "photo", "photo-{}.jpg", "image/jpeg"),
    "voice": ("voice note", "voice", "voice.ogg", "audio/ogg"),
    "voice_note": ("voice note", "voice", "voice.ogg", "audio/ogg"),
    "document": ("file", "document", "file-{}", ""),
    "audio": ("file", "document", "file-{}", ""),
    "video": ("video", "document", "file-{}", ""),
    "animation": ("video", "document", "video-{}.mp4", "video/mp4"),
    "video_note": ("video", "document", "video-{}.mp4", "video/mp4"),
}


class MessageFile(Struct, frozen=True):
    file: PromptFile
    noun: str
    size: int

    def excess(self, limit_mb: int) -> str | None:
        """Says why the file cannot be downloaded, if it is too large."""
        if self.size <= limit_mb * 1024 * 1024:
            return None
        return (
            f"{self.file.name} is over the {limit_mb} MB that this bot can download, so it was not passed on."
        )


def files_in(message: MessageContent) -> list[MessageFile]:
    if message.rich_message:
        return [
            _describe(kind, msgspec.convert(raw, Media), message.message_id)
            for kind, raw in rich_blocks.media(message.rich_message)
        ]
    # An animation also comes as a document, so only the first kind counts.
    for kind, media in (
        ("photo", message.photo[-1] if message.photo else None),
        ("voice", message.voice),
        ("document", message.document),
        ("audio", message.audio),
        ("video", message.video),
        ("animation", message.animation),
        ("video_note", message.video_note),
    ):
        if media:
            return [_describe(kind, media, message.message_id)]
    return []


def _describe(kind: str, media: Media, message_id: int) -> MessageFile:
    noun, role, name, mime = _KINDS[kind]
    name = clip(media.file_name or name.format(message_id), 255)
    return MessageFile(PromptFile(media.file_id, name, role, media.mime_type or mime), noun, media.file_size)
