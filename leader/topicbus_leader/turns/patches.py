"""How a follower's patch shows in its topic: as a message, a file and a page, by its length."""

from topicbus_leader.render.file_names import unlinked
from topicbus_leader.render.split import split
from topicbus_leader.render.text import Text, styled, utf16_length
from topicbus_leader.store import outbox
from topicbus_leader.store.outbox import SendMessage
from topicbus_protocol.items import Patch
from topicbus_shared.base.text import clip
from topicbus_shared.db.transaction import Tx

_MAX_INLINE_UNITS = 3000  # A longer patch is sent as a file.
_MAX_TITLE = 3000
_MAX_CAPTION_UNITS = 880  # Telegram's 1024, less room for a workspace's name and a repeat mark.
# About as much of a code block as a phone shows at once.
_SCREEN_COLUMNS = 40
_SCREEN_ROWS = 40


def is_long(patch: Patch) -> bool:
    """Checks whether the patch should come as a page too, since it would fill more than a phone's screen."""
    if (inline := _inline(patch)) is None:
        return True
    return sum(1 + len(line) // _SCREEN_COLUMNS for line in inline.split("\n")) > _SCREEN_ROWS


def show(tx: Tx, workspace_id: str, patch: Patch, page: bytes) -> None:
    """Posts the patch, and then its page, unless that is empty."""
    title, caption = unlinked(clip(patch.title, _MAX_TITLE)), Text()
    if (inline := _inline(patch)) is not None:
        outbox.post(tx, workspace_id, title + "\n" + styled("pre", inline, "diff"))
    else:
        if page and len(split(title, _MAX_CAPTION_UNITS)) == 1:
            caption = title
        else:
            outbox.post(tx, workspace_id, title)
        upload = outbox.store_upload(tx, "changes.patch", patch.text.encode())
        outbox.append(tx, workspace_id, SendMessage(Text(), upload=upload))
    if page:
        upload = outbox.store_upload(tx, "changes.html", page)
        outbox.append(tx, workspace_id, SendMessage(caption, upload=upload))


def _inline(patch: Patch) -> str | None:
    """Fits the patch for a code block. Returns None if a message has no room for that."""
    if len(text := patch.text.rstrip("\n")) > _MAX_INLINE_UNITS:
        return None
    text = text.expandtabs(4)
    return text if utf16_length(clip(patch.title, _MAX_TITLE) + text) <= _MAX_INLINE_UNITS else None
