"""The chat's messages as an attached terminal gets them, and the files that come with them."""

from typing import BinaryIO

from topicbus_leader.model.address import terminal_place
from topicbus_leader.store import outbox, terminal_feed
from topicbus_leader.store.outbox import CloseButtons, FileUpload
from topicbus_leader.store.snapshot import read_snapshot
from topicbus_leader.store.terminal_feed import FeedRow
from topicbus_protocol.messages import NoticeButton, TerminalNotice
from topicbus_shared.base.errors import Rejected
from topicbus_shared.config.home import Home
from topicbus_shared.db.transaction import Reader

_ROWS_PER_PAGE = 20
_MISSED = TerminalNotice("⚠️ This terminal fell behind, and may have missed notices. The topic has them.")


def waiting_rows(db: Reader, workspace_id: str, terminal: int, after: int) -> list[FeedRow]:
    """Reads the next rows for this terminal: its workspace's, and the replies to its own commands."""
    lanes = (workspace_id, outbox.lane_of(terminal_place(terminal)))
    return terminal_feed.after(db, lanes, after, _ROWS_PER_PAGE)


def notices(db: Reader, rows: list[FeedRow], old_cursor: int, new_cursor: int) -> list[TerminalNotice]:
    """Converts the rows between two cursors, after a warning if some there may have been deleted."""
    has_gap = 0 < old_cursor < min(new_cursor, terminal_feed.last_id(db) - terminal_feed.MAX_ROWS)
    return [_MISSED] * has_gap + [_notice(db, row) for row in rows]


def copy_notice_file(home: Home, notice: TerminalNotice, target: BinaryIO) -> None:
    """Writes a notice's file, a piece at a time. Raises `Rejected` if the store no longer has it."""
    upload = FileUpload(notice.file_id, notice.file_name)
    with read_snapshot(home) as db:
        if db is None or not notice.file_id or outbox.upload_size(db, upload) != notice.file_size:
            raise Rejected("the leader no longer has it")
        target.writelines(outbox.upload_pieces(db, upload))


def _notice(db: Reader, row: FeedRow) -> TerminalNotice:
    message = outbox.decode(row.body)
    if isinstance(message, CloseButtons):
        text = message.text.unformatted().text if message.text else ""
        return TerminalNotice(text, _buttons(message.keep), message.ref, verdict=message.verdict)
    upload = message.upload
    return TerminalNotice(
        "\n".join(part.unformatted().text for part in (message.text, *message.later_parts)),
        _buttons(message.buttons),
        message.ref or "",
        reply_hint=message.reply_hint or "",
        file_name=(upload.name or "file") if upload else "",
        file_size=outbox.upload_size(db, upload) if upload else 0,
        file_id=upload.blob_id if upload and outbox.has_upload(db, upload) else 0,
    )


def _buttons(buttons: tuple[outbox.Button, ...]) -> tuple[NoticeButton, ...]:
    return tuple(NoticeButton(button.label, button.data, button.beside) for button in buttons)
