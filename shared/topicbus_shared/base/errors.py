"""Errors meant for the user: each message names the cause and the next step."""

from topicbus_protocol.errors import ProtocolError, RefusalReason


class TopicbusError(Exception):
    """The command line shows its message without a traceback, and exits with `exit_status`."""

    exit_status = 1


class ConfigError(TopicbusError):
    """A setting, flag or argument is wrong."""

    exit_status = 2


class StoreError(TopicbusError):
    """A store cannot be used. It is left as it was found."""


class StoreLost(StoreError):
    """A shared store is out of reach, or another leader has it. A commit may or may not have happened."""


class Unreachable(TopicbusError):
    """No leader answers, or the connection to it ended."""


class Rejected(TopicbusError):
    """A request was understood and refused. The message tells the user why."""


class Incompatible(TopicbusError):
    """The leader shares no protocol version, or lacks a needed capability."""


class LeaderNotReady(Unreachable):
    """The leader ended the connection, or does not accept one yet. It answered, so it is not frozen."""


class UnknownMachineKey(Rejected):
    """The leader does not know this machine's CURVE key."""


def from_refusal(error: ProtocolError) -> TopicbusError:
    """Turns a refusal on the bus into an error for the user."""
    match error.reason:
        case RefusalReason.INCOMPATIBLE | RefusalReason.UNKNOWN_KIND:
            return Incompatible(
                f"The leader is incompatible: {error.detail}. Upgrade topicbus on both sides and restart it."
            )
        case RefusalReason.WRONG_KEY:
            return Rejected("The leader has another bus key. Restart it, so that it reads the key's file.")
        case RefusalReason.REJECTED:
            return Rejected(error.detail)
        case RefusalReason.MALFORMED | RefusalReason.OVERSIZED | RefusalReason.UNEXPECTED:
            return Rejected(f"A message on the bus was refused ({error}).")
        case _:
            # The other reasons pass with a new connection. A newer leader may also send one that is new.
            return LeaderNotReady(
                f"The leader is not serving this connection ({error}). Try again in a moment."
            )


def first_cause(error: BaseException) -> BaseException:
    """Unwraps the first error from the groups that nested TaskGroups put around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
