"""opencode has no method for steering, but a prompt that it gets during a turn joins that turn.

It retries a failed model call five times without a word, and waits for as long as the provider asks. Its
preset makes it log errors to stderr, so that the preview shows the cause. Its error then has no HTTP status.
"""

from topicbus_follower.runners.acp_errors import AgentError
from topicbus_follower.runners.dialects.base import Dialect
from topicbus_protocol.items import BlockerKind


class Opencode(Dialect):
    second_prompt_joins_turn = True
    rejection_ends_turn = True
    only_list_shows_missing_session = True

    def blocker_kind(self, error: AgentError) -> BlockerKind | None:
        return BlockerKind.CREDENTIALS if error.field("errorName") == "ProviderAuthError" else None
