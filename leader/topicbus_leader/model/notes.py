"""What the leader tells `topicbus tap` besides the bus's envelopes. A note holds no prompt's text."""

from enum import StrEnum

from msgspec import Struct

from topicbus_leader.model.address import Place


class NoteKind(StrEnum):
    """Each is a value of `tap --kind`."""

    UPDATE = "update"  # What became of an update from Telegram.
    CALL = "call"  # A call of the Bot API, with its result.
    PARKED = "parked"
    CONNECT = "connect"
    DISCONNECT = "disconnect"
    PHASE = "phase"  # The reconciler's phase has changed.


class Note(Struct, frozen=True, gc=False):
    kind: NoteKind
    outcome: str
    detail: str | None = None
    refused: str | None = None  # The reason, if this is a refusal or a failure.
    prompt_id: str | None = None
    workspace_id: str | None = None
    place: Place | None = None  # It names the workspace where `workspace_id` does not.
