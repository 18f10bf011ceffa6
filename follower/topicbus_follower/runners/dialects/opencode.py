"""opencode has no method for steering, but a prompt that it gets during a turn joins that turn."""

from topicbus_follower.runners.dialects.base import Dialect


class Opencode(Dialect):
    second_prompt_joins_turn = True
