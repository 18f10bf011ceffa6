"""Errors meant for the user: each message names the cause and the next step."""


class TopicbusError(Exception):
    exit_status = 1


class ConfigError(TopicbusError):
    exit_status = 2


class StoreError(TopicbusError):
    """A store cannot be used. It is left as it was found."""


class Unreachable(TopicbusError):
    """No leader answers, or the connection to it ended."""


class Rejected(TopicbusError):
    """The leader understood, and said no."""


class Incompatible(TopicbusError):
    """The leader shares no protocol version, or lacks a needed capability."""


def first_cause(error: BaseException) -> BaseException:
    """The error inside the groups that nested TaskGroups wrap around it."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error
