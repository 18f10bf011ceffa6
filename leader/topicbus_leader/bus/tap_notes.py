"""Shows taps what happens away from the bus: the notes of the store's writes, and the Bot API calls."""

from collections.abc import Iterable

from msgspec.structs import replace

from topicbus_leader.bus.tap import Taps
from topicbus_leader.model.address import Place
from topicbus_leader.model.notes import Note, NoteKind
from topicbus_leader.store import bindings, records
from topicbus_leader.telegram.client import FinishedCall
from topicbus_leader.telegram.results import CallOk, ErrorKind, is_refused
from topicbus_protocol.messages import OpenTap
from topicbus_shared.db.transaction import Reader


def with_titles_resolved(db: Reader, request: OpenTap) -> OpenTap:
    """Adds the name of each workspace that the tap picks by its topic's title, since lines carry names."""
    wanted = {name.casefold() for name in request.workspaces}
    titled = [binding for binding in bindings.live(db) if binding.title.casefold() in wanted]
    names = (
        records.name_of(db, binding.workspace_id) for binding in titled if binding.title != binding.slot_label
    )
    return replace(request, workspaces=(*request.workspaces, *names))


class TapNotes:
    """Names the workspace that each note is about. It does nothing while no tap listens."""

    def __init__(self, db: Reader, taps: Taps) -> None:
        self._db = db
        self._taps = taps

    def show_committed(self, notes: Iterable[object]) -> None:
        if self._taps.has_listeners:
            for note in notes:
                if isinstance(note, Note):
                    self._show(note)

    def show_call(self, call: FinishedCall) -> None:
        if not self._taps.has_listeners:
            return
        result, params = call.result, call.params
        chat_id, thread_id = params.get("chat_id"), params.get("message_thread_id")
        place = Place(chat_id, thread_id) if isinstance(chat_id, int) and isinstance(thread_id, int) else None
        turn = records.turn(self._db, call.turn_id) if call.turn_id else None
        # "Not modified" is the good answer to a probe, and to an edit that is made again.
        is_unchanged = is_refused(result, ErrorKind.UNCHANGED)
        note = Note(
            NoteKind.CALL,
            "unchanged" if is_unchanged else str(result.__struct_config__.tag),
            f"{call.took_s * 1000:.0f} ms",
            None if is_unchanged or isinstance(result, CallOk) else result.cause,
            call.turn_id,
            turn.workspace_id if turn else None,
            place,
        )
        self._show(note, (call.method,), params)

    def _show(self, note: Note, items: tuple[str, ...] = (), payload: object = None) -> None:
        workspace_id = note.workspace_id or (note.place and bindings.workspace_at(self._db, note.place))
        if binding := bindings.get(self._db, workspace_id or ""):
            names = [binding.slot_label, records.name_of(self._db, binding.workspace_id)]
        else:
            names = ["telegram" if note.kind in (NoteKind.UPDATE, NoteKind.CALL) else "leader"]
        self._taps.show_note(note, ":".join(names), frozenset(map(str.casefold, names)), items, payload)
