"""The bytes of photos, documents and voice notes, in a bounded store."""

import mimetypes
import re
import secrets
import struct
from collections import OrderedDict
from dataclasses import dataclass

from topicbus_simulator import limits
from topicbus_simulator.records import Attachment

FILE_ID = re.compile(r"file-[0-9a-f]{24}(-small)?")
THUMBNAIL = b"thumbnail"

_PNG = b"\x89PNG\r\n\x1a\n"
# Built-in types only, so that the answer does not depend on the host's tables.
_TYPES = mimetypes.MimeTypes().types_map[True]


@dataclass(frozen=True, slots=True)
class StoredFile:
    attachment: Attachment
    data: bytes


class FileStore:
    """Holds the files' bytes by file id. Past its size limit, it forgets the oldest."""

    def __init__(self) -> None:
        self._files: OrderedDict[str, StoredFile] = OrderedDict()
        self._bytes = 0

    def add_document(self, name: str, data: bytes, mime_type: str | None = None) -> Attachment:
        mime_type = mime_type or _TYPES.get("." + name.rpartition(".")[2].lower(), "application/octet-stream")
        return self._add(Attachment("document", _new_id(), name, len(data), mime_type), data)

    def add_photo(self, data: bytes) -> Attachment:
        is_png = data.startswith(_PNG) and len(data) >= 24
        name, mime_type = ("photo.png", "image/png") if is_png else ("photo.jpg", "image/jpeg")
        width, height = struct.unpack(">II", data[16:24]) if is_png else (1280, 960)
        return self._add(Attachment("photo", _new_id(), name, len(data), mime_type, width, height), data)

    def add_voice(self, data: bytes, duration_s: int) -> Attachment:
        voice = Attachment("voice", _new_id(), "voice.oga", len(data), "audio/ogg", duration_s=duration_s)
        return self._add(voice, data)

    def get(self, file_id: str) -> StoredFile | None:
        stored = self._files.get(file_id.removesuffix("-small"))
        # A photo's thumbnail has different bytes, so that a test notices if the bot downloads that size.
        return StoredFile(stored.attachment, THUMBNAIL) if stored and file_id.endswith("-small") else stored

    def _add(self, attachment: Attachment, data: bytes) -> Attachment:
        self._files[attachment.file_id] = StoredFile(attachment, bytes(data))
        self._bytes += len(data)
        while self._bytes > limits.STORED_FILE_BYTES and len(self._files) > 1:
            self._bytes -= len(self._files.popitem(last=False)[1].data)
        return attachment


def _new_id() -> str:
    return f"file-{secrets.token_hex(12)}"
