"""Claude wakes by itself when a background command ends, and says when that work is over."""

from acp import schema

from topicbus_follower.runners.dialects.base import Dialect


class Claude(Dialect):
    quiet_s = 60.0  # Its model may think in silence. This is only for an old adapter, which gives no signal.
    allow_always_may_change_mode = True  # "Allow all edits" does.

    def ends_self_started_turn(self, update: object) -> bool:
        match update:
            case schema.UsageUpdate(field_meta={"_claude/origin": {"kind": "task-notification"}}):
                return update.cost is not None
            case _:
                return False
